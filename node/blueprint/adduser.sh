# shellcheck shell=sh
# Makes the user $1, unless the image has one of that name.
set -eu
PATH=$PATH:/usr/sbin:/sbin
if ! id -u "$1" >/dev/null 2>&1; then
	shell=/bin/sh
	[ ! -x /bin/bash ] || shell=/bin/bash
	if command -v useradd >/dev/null; then
		useradd --create-home --shell "$shell" "$1"
	else
		mkdir -p /etc "/home/$1"
		touch /etc/passwd /etc/group
		id=1000
		while grep -q "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do
			id=$((id + 1))
		done
		echo "$1:*:$id:$id::/home/$1:$shell" >>/etc/passwd
		echo "$1:*:$id:" >>/etc/group
		chown "$id:$id" "/home/$1"
	fi
fi
