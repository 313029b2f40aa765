#!/bin/sh
# Runs the Go that go.mod asks for. It looks where sudo's PATH doesn't, and gets one if there is none.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
own=$root/.cache/go

# From 1.21 on, Go fetches the toolchain that go.mod names by itself.
usable() {
	minor=$(cd / && "$1" version 2>/dev/null | sed -n 's/^go version go1\.\([0-9]*\).*/\1/p')
	[ "${minor:-0}" -ge 21 ]
}

home=$(getent passwd "${SUDO_USER:-$(id -un)}" | cut -d: -f6)
for go in "$own/bin/go" "$(command -v go || true)" /usr/local/go/bin/go /snap/bin/go "$home"/sdk/go*/bin/go "$home/.local/go/bin/go"; do
	if usable "$go"; then
		GOTOOLCHAIN=${GOTOOLCHAIN:-auto} exec "$go" "$@"
	fi
done

"$root/scripts/packages.sh" go >&2
if ! usable go; then
	# An older Go can still download the toolchain as a module, and check its sum.
	toolchain=golang.org/toolchain@v0.0.1-go$(sed -n 's/^go //p' "$root/go.mod").linux-amd64
	echo "getting $toolchain" >&2
	(cd / && go mod download "$toolchain")
	mkdir -p "$root/.cache"
	rm -rf "$own.new"
	cp -R "$(cd / && go env GOMODCACHE)/$toolchain" "$own.new"
	chmod -R u+w "$own.new"
	chmod -R +x "$own.new/bin" "$own.new/pkg/tool"
	# A module can't hold other modules' go.mod files under their own name.
	find "$own.new" -name _go.mod -execdir cp _go.mod go.mod \;
	mv "$own.new" "$own"
	exec "$own/bin/go" "$@"
fi
GOTOOLCHAIN=${GOTOOLCHAIN:-auto} exec go "$@"
