package network

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// inheritedOff are the IPv4 settings that a new namespace copies from the host, and that a guest's must not have.
var inheritedOff = []string{
	// A guest could send from any address, and fill the neighbour table that all namespaces share.
	"accept_local",
	// A guest could flood the host's kernel log. Hardening guides turn it on.
	"log_martians",
	// A guest's packets for loopback addresses would be let in. Kubernetes turns it on.
	"route_localnet",
	// The guest's question for its gateway could go unanswered.
	"arp_ignore",
}

// resetInherited makes the calling thread's namespace, which has no devices yet, the same on every host.
func resetInherited() error {
	for _, devices := range []string{"all", "default"} {
		for _, name := range inheritedOff {
			err := os.WriteFile(filepath.Join("/proc/sys/net/ipv4/conf", devices, name), []byte("0"), 0)
			if err != nil {
				return err
			}
		}
	}
	err := os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0)
	// A kernel without IPv6 has no such file.
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
