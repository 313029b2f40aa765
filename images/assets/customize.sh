# shellcheck shell=sh
# Finishes the default image, whose root is $1. WARREN_SOURCES is its sources.list,
# and WARREN_TOOLS is where a guest has the programs of the tools disk.
set -eu
umask 022
cd "$1"

# Nothing of the machine that built the image stays in it.
rm -f etc/apt/apt.conf.d/99mmdebstrap etc/apt/sources.list.d/* etc/resolv.conf etc/hostname
printf %s "$WARREN_SOURCES" >etc/apt/sources.list
echo sandbox >etc/hostname
: >etc/resolv.conf
: >etc/machine-id
printf '127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n' >etc/hosts

# The sandbox is the virtual environment. A setting, unlike deleting Python's
# EXTERNALLY-MANAGED marker, outlasts an upgrade of Python.
printf '[global]\nbreak-system-packages = true\nroot-user-action = ignore\n' >etc/pip.conf
rm -f usr/lib/python3*/EXTERNALLY-MANAGED

# No one is there to answer a package's questions.
echo 'debconf debconf/frontend select Noninteractive' | chroot . debconf-set-selections

# Some programs refuse to run as root.
chroot . groupadd --system docker
chroot . useradd --create-home --shell /bin/bash --groups sudo,docker user
# It is the working directory of the Jupyter snapshot, even for a user that a template adds.
chmod 755 home/user
# As for root, the variables that name the egress CA and the credentials' placeholders must reach what sudo runs.
printf 'user ALL=(ALL:ALL) NOPASSWD: ALL\nDefaults:root,user !env_reset, always_set_home\n' >etc/sudoers.d/user
chmod 440 etc/sudoers.d/user

# Each of E2B's commands is a login shell, which would otherwise start id and define gawk's helpers.
# shellcheck disable=SC2016 # It is for that shell.
sed -i 's/"$(id -u)"/"${EUID:-$(id -u)}"/' etc/profile
rm etc/profile.d/gawk.*

# A package that brings one of these replaces its link.
for program in docker dockerd docker-compose buildkitd buildctl buildkit-runc; do
	ln -s "$WARREN_TOOLS/$program" usr/bin/
done
mkdir -p usr/libexec/docker/cli-plugins
ln -s "$WARREN_TOOLS/docker-compose" "$WARREN_TOOLS/docker-buildx" usr/libexec/docker/cli-plugins/

# Without these files every sandbox compiles the modules it imports.
chroot . sh -c 'python3 -m compileall -q /usr/lib/python3*'
