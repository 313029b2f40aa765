# A node's settings. Each flag of `warren serve` and `warren setup` is a key, and an unknown key is an error.
# Each value shown is the default, unless it is marked as an example.
# After a change: systemctl restart warren. Sandboxes keep running.

## Who can reach the API. Off loopback it needs TLS, or a public-url behind a proxy that has it.
#listen: 127.0.0.1:7700
#public-url: https://warren.example.com  # example
#tls-cert: /etc/warren/cert.pem  # example
#tls-key: /etc/warren/key.pem  # example
## Browsers reach sandboxes' ports on hosts under this domain.
#service-domain: boxes.example.net  # example

## auto falls back to QEMU, which is no security boundary, if there is no KVM and listen is on loopback.
#vmm: auto
## It is best on XFS or btrfs. Elsewhere a new node makes itself an XFS, so that forks share their disks.
#data-dir: /var/lib/warren
#own-filesystem: auto
#assets-dir: /var/lib/warren/assets

## A sandbox that asks for no size.
#default-vcpus: 1
#default-memory: 2GiB
#default-disk: 16GiB

## A sandbox that asks for no timers is paused once it is idle, and never deleted.
#default-idle-ttl: 10m
#default-delete-after: 720h  # example

## Users who trust each other can share the default snapshot's template and pages. By default each has their own.
#share-default-snapshot: false

## When the node takes no more.
#memory-overcommit: 16
#cpu-overcommit: 64
## No sandbox starts with less than this free, and whatever would take it is held back.
#min-free-disk: 512MiB

## What each sandbox may do in a second. By default there is no limit.
#disk-rate: 200MiB  # example
#disk-iops: 5000  # example
#egress-rate: 50MiB  # example

## The API requests that each user may send this node in a second. By default there is no limit.
#request-rate: 500  # example

## Sandboxes reach public addresses, and no private ones but these.
#egress-allow-private: [10.1.0.0/16]  # example
#no-egress: false

## shutdown pauses the sandboxes when the host shuts down, and resumes them at the next start.
#pause-on-exit: shutdown

## text or json. At debug, each request is logged with its id.
#log-format: text
#log-level: info

## A cluster. `warren cluster token` on a member prints the token, which only the first start needs.
#join: TOKEN  # example
#advertise: 10.0.0.5  # example
#node-label: [zone=a]  # example
