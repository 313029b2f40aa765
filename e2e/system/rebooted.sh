#!/bin/sh
# Runs in the machine of install.sh, after its reboot.
set -eux
until systemctl is-active --quiet warren; do sleep 1; done
journalctl --no-pager --unit warren --output cat | tail -n 30
mountpoint /var/lib/warren/files
# No request wakes it.
until warren ls | grep 'counter.*ready'; do sleep 5; done
count() { warren exec counter -- cat /dev/shm/count; }
resumed=$(count)
[ "$resumed" -ge "$(cat /root/count)" ]
until [ "$(count)" -gt "$resumed" ]; do sleep 1; done

warren rm counter
dpkg --purge warren
[ ! -e /etc/warren/config.yaml ] && [ -e /var/lib/warren/seal.key ] && ! pidof warren
