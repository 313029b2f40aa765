#!/bin/sh
# Builds the guest kernel of images/kernel/config from Debian's source, as bin/warren-kernel.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
dir=$root/.cache/kernel
package=linux-source-6.12
config=$root/images/kernel/config

"$root/scripts/packages.sh" kernel
mkdir -p "$dir"
cd "$dir"
if [ ! -e "$package/.unpacked" ]; then
	if ! apt-get download -qq "$package" 2>/dev/null; then
		echo "apt has no $package; build this on Debian 12 or 13, after apt-get update" >&2
		exit 1
	fi
	dpkg-deb --fsys-tarfile "$package"_*.deb | tar -xO "./usr/src/$package.tar.xz" | tar -xJ
	rm "$package"_*.deb
	touch "$package/.unpacked"
fi

cd "$package"
make -s KCONFIG_ALLCONFIG="$config" alldefconfig
# An option whose needs aren't met is dropped without a word.
grep '^CONFIG' "$config" | while read -r wanted; do
	case $wanted in
	*=n) ! grep -q "^${wanted%n}" .config ;;
	*) grep -qx "$wanted" .config ;;
	esac || echo "$wanted"
done >../dropped
if [ -s ../dropped ]; then
	echo "the kernel didn't take these options: $(xargs <../dropped)" >&2
	exit 1
fi
make -s -j"$(nproc)" KBUILD_BUILD_USER=warren KBUILD_BUILD_HOST=warren vmlinux
strip -o ../stripped vmlinux
install -D -m 644 ../stripped "$root/bin/warren-kernel"
echo "built bin/warren-kernel; run \`warren setup\` and restart the node to use it"
