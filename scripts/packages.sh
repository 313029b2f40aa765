#!/bin/sh
# Installs the system packages that a purpose needs: go, run, test, kernel, browser or lint.
# Where there is no apt-get it names them.
set -eu
PATH=$PATH:/usr/sbin:/sbin
missing=

# need PACKAGE THING: a thing is a program, or a file if it has a slash.
need() {
	case $2 in
	*/*) [ -e "$2" ] ;;
	*) command -v "$2" >/dev/null ;;
	esac || missing="$missing $1"
}

need_python() {
	python3 -c 'import ensurepip' 2>/dev/null || missing="$missing python3-venv"
	need npm npm
}

need ca-certificates /etc/ssl/certs
case $1 in
go)
	need golang-go go
	[ -e /etc/ssl/certs/ca-certificates.crt ] || missing="$missing ca-certificates"
	;;
browser)
	need chromium chromium
	;;
kernel)
	need gcc gcc
	need libc6-dev /usr/include/stdio.h
	need flex flex
	need bison bison
	need bc bc
	need libelf-dev /usr/include/libelf.h
	need xz-utils xz
	;;
lint)
	need_python
	need shellcheck shellcheck
	;;
run | test)
	if [ "$(id -u)" != 0 ]; then
		echo "this starts virtual machines, which needs root; run: sudo make $1" >&2
		exit 1
	fi
	need e2fsprogs mkfs.ext4
	need xfsprogs mkfs.xfs
	need mmdebstrap mmdebstrap
	need xz-utils xz
	need npm npm
	need debian-archive-keyring /usr/share/keyrings/debian-archive-keyring.gpg
	if [ "$1" = test ] || ! grep -qwE 'vmx|svm' /proc/cpuinfo || [ ! -e /dev/kvm ]; then
		need qemu-system-x86 qemu-system-x86_64
	fi
	if [ "$1" = test ]; then
		need git git
		need libnss3-tools tstclnt
		need btrfs-progs mkfs.btrfs
		need erofs-utils fsck.erofs
		need_python
		# HAProxy is only unpacked, and runs on these. A new machine may have no lists of packages yet.
		apt-cache show haproxy >/dev/null 2>&1 || apt-get update -qq 2>/dev/null || true
		for library in $(apt-cache depends haproxy 2>/dev/null | sed -n 's/^ *Depends: \(lib.*\)/\1/p'); do
			dpkg -s "$library" >/dev/null 2>&1 || missing="$missing $library"
		done
		# Debian 12 has it in QEMU's own package.
		if [ ! -e /usr/lib/qemu/virtiofsd ] && apt-cache show virtiofsd 2>/dev/null | grep -q .; then
			need virtiofsd /usr/libexec/virtiofsd
		fi
	fi
	;;
esac

[ -n "$missing" ] || exit 0
if ! command -v apt-get >/dev/null || [ "$(id -u)" != 0 ]; then
	echo "install these first, or run this with sudo on Debian or Ubuntu:$missing" >&2
	exit 1
fi
echo "installing:$missing"
apt-get update -qq || echo "some package lists could not be updated; going on with the rest" >&2
# A new Ubuntu server upgrades itself after its first boot, and holds dpkg's lock meanwhile.
# shellcheck disable=SC2086 # One word for each package.
if ! DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=600 $missing >/dev/null; then
	if grep -qsx ID=ubuntu /etc/os-release; then
		echo "some of these are in Ubuntu's universe; if apt can't find one, run: sudo add-apt-repository universe" >&2
	fi
	exit 1
fi
