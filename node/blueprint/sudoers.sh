# shellcheck shell=sh
# Follows adduser.sh, and lets that user run sudo.
# The variables that name the egress CA must reach what sudo runs.
mkdir -p /etc/sudoers.d
printf '%s ALL=(ALL:ALL) NOPASSWD: ALL\nDefaults:root,%s !env_reset, always_set_home\n' "$1" "$1" >"/etc/sudoers.d/$1"
chmod 440 "/etc/sudoers.d/$1"
