# shellcheck shell=sh
# Gives an image the programs that E2B's templates take for granted.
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
	echo "these couldn't be installed:$missing"
	exit 1
fi
