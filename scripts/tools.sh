#!/bin/sh
# Puts in .cache what the tests, the benchmark or the linters run: test, examples, network, mounts, browser, containers, harbor, e2b, system, peer, proxies or lint.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
tools=$root/.cache/tools
sdk=$root/.cache/sdk
golangci=2.15.0
versitygw=1.8.0
quickjs_rs=0.2.6
harbor=0.26.0

# unpack PACKAGE PROGRAM: installing these packages would start their services.
unpack() {
	if [ -x "$tools/usr/bin/$2" ] || [ -x "$tools/usr/sbin/$2" ]; then
		return 0
	fi
	if ! command -v apt-get >/dev/null; then
		command -v "$2" >/dev/null && return 0
		echo "install $1 first: the tests run $2" >&2
		exit 1
	fi
	dir=$(mktemp -d)
	chmod 777 "$dir"
	(cd "$dir" && { apt-get download -qq "$1" 2>/dev/null || { apt-get update -qq || true; apt-get download -qq "$1"; }; })
	dpkg-deb --extract "$dir"/*.deb "$tools"
	rm -r "$dir"
}

# wheels DIR PACKAGE...: those that suit the default image.
wheels() {
	dir=$1
	shift
	"$sdk/venv/bin/pip" download --quiet --disable-pip-version-check "$@" --dest "$dir" --only-binary :all: \
		--python-version 3.11 --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64
}

# debian NAME OPTION...: a root filesystem for the tests of containers.
debian() {
	archive=$containers/$1.tar.gz
	shift
	if [ ! -e "$archive" ]; then
		mmdebstrap --quiet "$@" bookworm "$containers/new.tar"
		gzip -1 "$containers/new.tar"
		mv "$containers/new.tar.gz" "$archive"
	fi
}

mkdir -p "$tools" "$sdk/js"
if [ "$1" = examples ]; then
	examples=$root/.cache/examples
	if [ ! -e "$examples/node.tar.gz" ]; then
		wheels "$examples/wheels" pandas
		# shellcheck disable=SC2016 # mmdebstrap gives the hook its $1.
		mmdebstrap --quiet --variant=essential --include=nodejs,gcc,libc6-dev,make,git,curl,passwd \
			--customize-hook='chroot "$1" useradd --create-home node' bookworm "$examples/new.tar.gz"
		mv "$examples/new.tar.gz" "$examples/node.tar.gz"
	fi
elif [ "$1" = network ]; then
	network=$root/.cache/network
	if [ ! -e "$network/runtimes.tar.gz" ]; then
		if ! command -v micromamba >/dev/null; then
			echo "install micromamba first: the tests get conda with it" >&2
			exit 1
		fi
		wheels "$network/wheels" pandas boto3 uv
		GOBIN=$network "$root/scripts/go.sh" install "github.com/versity/versitygw/cmd/versitygw@v$versitygw"
		opt=$network/root/opt
		rm -rf "$opt"
		micromamba create --quiet --yes --prefix "$opt/conda" --override-channels --channel conda-forge conda
		python3 -m zipfile --extract "$network"/wheels/uv-*.whl "$network/uv"
		install "$network"/uv/uv-*.data/scripts/uv "$opt/uv"
		(cd "$root" && scripts/go.sh build -o "$opt/fetch" ./e2e/fetch)
		tar -C "$network/root" -czf "$network/programs.tar.gz" opt
		mmdebstrap --quiet --variant=essential --include=ca-certificates,python3,nodejs,default-jdk-headless bookworm "$network/new.tar.gz"
		mv "$network/new.tar.gz" "$network/runtimes.tar.gz"
		rm -r "$network/root" "$network/uv"
	fi
elif [ "$1" = mounts ]; then
	if [ ! -x "$root/.cache/mounts/bin/minio" ]; then
		if ! command -v micromamba >/dev/null; then
			echo "install micromamba first: the tests get MinIO with it" >&2
			exit 1
		fi
		micromamba create --quiet --yes --prefix "$root/.cache/mounts" --override-channels --channel conda-forge minio-server
	fi
	exit 0
elif [ "$1" = browser ]; then
	"$root/scripts/packages.sh" browser
	browser=$root/.cache/browser
	if [ ! -e "$browser/vite.tar.gz" ] || ! cmp -s "$root/e2e/browser/package.json" "$browser/package.json"; then
		mkdir -p "$browser"
		cp "$root/e2e/browser/package.json" "$browser/"
		(cd "$browser" && npm install --no-audit --no-fund --no-package-lock --loglevel=error && tar -czf vite.tar.gz node_modules)
	fi
elif [ "$1" = containers ]; then
	containers=$root/.cache/containers
	mkdir -p "$containers"
	[ -e "$containers/programs.tar.gz" ] || "$root/scripts/small-root.sh" "$containers/programs.tar.gz"
	debian docker --variant=essential --include=docker.io,busybox-static
	debian chromium --variant=essential --include=chromium
	exit 0
elif [ "$1" = harbor ]; then
	if [ ! -x "$root/.cache/harbor/bin/harbor" ]; then
		if ! command -v micromamba >/dev/null; then
			echo "install micromamba first: Harbor needs Python 3.12, which the tests get with it" >&2
			exit 1
		fi
		micromamba create --quiet --yes --prefix "$root/.cache/harbor" --override-channels --channel conda-forge python=3.12 pip
	fi
	"$root/.cache/harbor/bin/pip" install --quiet --disable-pip-version-check "harbor[langsmith,e2b]==$harbor"
	exit 0
elif [ "$1" = e2b ]; then
	e2b=$root/.cache/e2b
	if [ ! -e "$e2b/done" ]; then
		python3 -m venv --clear "$e2b/new"
		"$e2b/new/bin/pip" install --quiet --disable-pip-version-check pytest httpx e2b-code-interpreter
		# The OpenAI Agents SDK holds E2B's at 2.31.
		python3 -m venv --clear "$e2b/old"
		"$e2b/old/bin/pip" install --quiet --disable-pip-version-check pytest 'openai-agents[e2b]==0.30.0' e2b==2.31.0 smolagents
		npm install --prefix "$e2b/js" --no-audit --no-fund --loglevel=error e2b @e2b/code-interpreter
		touch "$e2b/done"
	fi
	exit 0
elif [ "$1" = system ]; then
	# A new disk each time, of a Debian with systemd and with what the package depends on.
	system=$root/.cache/system
	rm -rf "$system/root" "$system/disk"
	mkdir -p "$system/root"
	if [ ! -e "$system/root.tar" ] || [ -n "$(find "$root/systemd/debian/control" -newer "$system/root.tar")" ]; then
		mmdebstrap --quiet --variant=essential --include="systemd,dbus,$(sed -n 's/^Depends: //p' "$root/systemd/debian/control" | tr -d ' ')" bookworm "$system/new.tar"
		mv "$system/new.tar" "$system/root.tar"
	fi
	tar -C "$system/root" -xf "$system/root.tar"
	mkfs.ext4 -q -d "$system/root" "$system/disk" 12G
	rm -rf "$system/root"
	exit 0
elif [ "$1" = peer ]; then
	peer=$root/.cache/peer
	if [ ! -e "$peer/quickjs-rs-$quickjs_rs" ]; then
		python3 -m venv --clear "$peer"
		"$peer/bin/pip" install --quiet --disable-pip-version-check "quickjs-rs==$quickjs_rs"
		touch "$peer/quickjs-rs-$quickjs_rs"
	fi
	exit 0
elif [ "$1" = proxies ]; then
	unpack caddy caddy
	if [ ! -x "$root/.cache/proxies/bin/mitmdump" ]; then
		python3 -m venv --clear "$root/.cache/proxies"
		"$root/.cache/proxies/bin/pip" install --quiet --disable-pip-version-check mitmproxy
	fi
	exit 0
elif [ "$1" = test ]; then
	unpack containerd containerd
	unpack docker-registry docker-registry
	unpack busybox-static busybox
	unpack tinyproxy-bin tinyproxy
	unpack haproxy haproxy
else
	"$root/scripts/packages.sh" lint
	if ! golangci-lint version 2>/dev/null | grep -q "version $golangci"; then
		GOBIN=$tools/bin "$root/scripts/go.sh" install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci"
	fi
fi

if ! cmp -s "$root/e2e/sdk/requirements.txt" "$sdk/requirements.txt"; then
	python3 -m venv "$sdk/venv"
	"$sdk/venv/bin/pip" install --quiet --disable-pip-version-check --upgrade --requirement "$root/e2e/sdk/requirements.txt"
	cp "$root/e2e/sdk/requirements.txt" "$sdk/"
fi
if ! cmp -s "$root/e2e/sdk/package.json" "$sdk/package.json"; then
	cp "$root/e2e/sdk/package.json" "$sdk/js/"
	(cd "$sdk/js" && npm install --no-audit --no-fund --no-package-lock --loglevel=error)
	cp "$root/e2e/sdk/package.json" "$sdk/"
fi
