#!/bin/sh
# Writes to $1 a root filesystem of bash, curl, Redis and BusyBox alone. Emulated guests unpack and copy this image many times.
set -eu
work=$(mktemp -d)
packages=$work/packages
small=$work/small
mkdir "$packages" "$small"
mmdebstrap --quiet --variant=extract --include=bash,curl,redis-server,busybox-static bookworm "$work/packages.tar"
tar -C "$packages" --exclude=./dev -xf "$work/packages.tar"
for program in /bin/bash /usr/bin/curl /usr/bin/redis-server /usr/bin/redis-cli; do
	for file in "$program" $(chroot "$packages" /lib64/ld-linux-x86-64.so.2 --list "$program" | grep -o '/[^ ]*'); do
		mkdir -p "$small${file%/*}"
		# Links among the packages' files can be absolute.
		chroot "$packages" /bin/busybox cat "$file" >"$small$file"
		chmod 755 "$small$file"
	done
done
cp "$packages/bin/busybox" "$small/bin/"
chroot "$small" /bin/busybox --install -s /bin
mkdir -m 1777 "$small/tmp"
mkdir "$small/etc" "$small/root"
echo root:x:0:0:root:/root:/bin/bash >"$small/etc/passwd"
echo root:x:0: >"$small/etc/group"
tar -C "$small" -czf "$work/small.tar.gz" .
mv "$work/small.tar.gz" "$1"
rm -r --one-file-system "$work"
