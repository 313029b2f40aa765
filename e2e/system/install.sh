#!/bin/sh
# Runs in a Debian machine under systemd, with the host's files at /host: DEB ASSETS HYPERVISOR
set -eux
dpkg --install "/host$1"
# A machine with no network gets a copy of another's assets.
cp -a "/host$2" /var/lib/warren/assets
warren setup --hypervisor "/host$3"
printf '%s\n' 'vmm: cloud-hypervisor' 'default-memory: 256MiB' 'default-disk: 256MiB' 'boot-timeout: 10m' >>/etc/warren/config.yaml
systemctl enable --now warren
warren run --name counter
mountpoint /var/lib/warren/files
# shellcheck disable=SC2016 # The guest's shell expands it.
warren exec counter -- sh -c '(n=0; while sleep 1; do echo $((n += 1)) >/dev/shm/n; mv /dev/shm/n /dev/shm/count; done) >/dev/null 2>&1 &'

vmm=$(pidof cloud-hypervisor)
grep -E '^(Uid|Cap(Inh|Prm|Eff|Amb)|NoNewPrivs|Seccomp):' "/proc/$vmm/status"
group=/sys/fs/cgroup$(cut -d: -f3 "/proc/$vmm/cgroup")
# The limits outlast systemd's own setting of the controllers.
systemctl daemon-reload
for cap in memory memory.swap cpu pids; do grep -H '^[0-9]' "$group/$cap.max"; done
echo "$group" | grep /warren-
for status in "/proc/$vmm/task/"*/status; do
	grep -qP '^Uid:(\t\d{10}){4}$' "$status"
	[ "$(grep -cP '^(Cap(Prm|Eff):\t0{16}|NoNewPrivs:\t1|Seccomp:\t2)$' "$status")" = 4 ]
done

# A restart, and then an upgrade, while one command runs.
warren exec counter -- sh -c 'touch /began; until [ -e /go ]; do sleep 1; done; echo survived' >/tmp/output &
until warren exec counter -- test -e /began; do sleep 1; done
for restart in "systemctl restart warren" "dpkg --install /host$1"; do
	node=$(systemctl show --value -p MainPID warren)
	$restart
	[ "$(systemctl show --value -p MainPID warren)" != "$node" ]
done
warren exec counter -- touch /go
wait $!
[ "$(cat /tmp/output) $(pidof cloud-hypervisor)" = "survived $vmm" ]
fed=$(systemctl show --value -p WatchdogTimestampMonotonic warren)
while [ "$(systemctl show --value -p WatchdogTimestampMonotonic warren)" = "$fed" ]; do sleep 1; done
[ "$(systemctl show --value -p NRestarts warren)" = 0 ]
systemctl status --no-pager --lines 0 warren
warren exec counter -- cat /dev/shm/count | tee /root/count
