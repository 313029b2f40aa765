#!/bin/sh
# Puts the programs in bin/ into a .deb and a tarball, in dist/ or in the directory given.
set -eu
umask 022
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$root/dist}"
dist=$(cd "${1:-$root/dist}" && pwd)
cd "$root"
if ! command -v dpkg-deb >/dev/null; then
	echo "install dpkg first: it builds the .deb" >&2
	exit 1
fi

# Go's version, in Debian's spelling: there ~ sorts before a release, as - does in Go.
version=$(bin/warren --version | sed 's/.* v\{0,1\}//; s/-/~/g')
case $version in
[0-9]*) ;;
*) version=0.0.0~$(date -u +%Y%m%d%H%M%S) ;;
esac
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

usr=$stage/deb/usr
doc=$usr/share/doc/warren
install -D -t "$usr/bin" bin/warren bin/warren-guest bin/warren-bench
install -D -m 644 -t "$usr/lib/systemd/system" systemd/*.service
install -D -m 644 systemd/sysusers.conf "$usr/lib/sysusers.d/warren.conf"
install -D -m 644 systemd/tmpfiles.conf "$usr/lib/tmpfiles.d/warren.conf"
install -D -m 644 -t "$usr/share/warren" systemd/*.yaml
install -D -m 644 -t "$doc/docs" docs/*
install -m 644 README.md "$doc/"
mkdir -p "$usr/share/bash-completion/completions"
bin/warren completion bash >"$usr/share/bash-completion/completions/warren"
{
	cat LICENSE
	scripts/go.sh list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/... | sort -u | while read -r module dir; do
		printf '\n\n======== The programs include %s\n\n' "$module"
		find "$dir" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
	done
} >"$doc/copyright"

name=warren-$version-linux-amd64
tar -C "$stage/deb" --owner 0 --group 0 --transform "s/^usr/$name/" -czf "$dist/$name.tar.gz" usr

install -D -m 644 systemd/config.yaml "$stage/deb/etc/warren/config.yaml"
install -D -t "$stage/deb/DEBIAN" systemd/debian/postinst systemd/debian/prerm systemd/debian/postrm
echo /etc/warren/config.yaml >"$stage/deb/DEBIAN/conffiles"
sed "s/@VERSION@/$version/; s/@KIB@/$(du -sk "$usr" | cut -f1)/" systemd/debian/control >"$stage/deb/DEBIAN/control"
dpkg-deb --root-owner-group -Zgzip --build "$stage/deb" "$dist/warren_${version}_amd64.deb" >/dev/null
ls "$dist"/*"$version"*
