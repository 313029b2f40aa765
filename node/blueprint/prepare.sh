# shellcheck shell=sh
# Follows adduser.sh, and gives an image what E2B's templates take for granted.
missing=
for need in bash:bash sudo:sudo curl:curl git:git ss:iproute2; do
	command -v "${need%:*}" >/dev/null || missing="$missing ${need#*:}"
done

# shellcheck disable=SC2086 # It is a list.
install_missing() {
	if command -v apt-get >/dev/null; then
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends ca-certificates $missing
	elif command -v apk >/dev/null; then
		apk add --quiet ca-certificates $missing
	elif command -v dnf >/dev/null; then
		dnf install --quiet --assumeyes ${missing%2}
	else
		false
	fi
}
if [ -n "$missing" ] && ! install_missing; then
	echo "the image goes on without these, which couldn't be installed:$missing"
fi

# The variables that name the egress CA must reach what sudo runs.
mkdir -p /etc/sudoers.d
printf '%s ALL=(ALL:ALL) NOPASSWD: ALL\nDefaults:root,%s !env_reset, always_set_home\n' "$1" "$1" >"/etc/sudoers.d/$1"
chmod 440 "/etc/sudoers.d/$1"
