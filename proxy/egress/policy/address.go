package policy

import (
	"net/netip"
	"slices"
)

// closedRange is a range of addresses that no guest may reach unless the operator opens it.
type closedRange struct {
	netip.Prefix
	kind string
}

func closedAs(kind string, prefixes ...string) (ranges []closedRange) {
	for _, prefix := range prefixes {
		ranges = append(ranges, closedRange{netip.MustParsePrefix(prefix), kind})
	}
	return ranges
}

var (
	closed = slices.Concat(
		closedAs("metadata", "169.254.169.254/32", "100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::254/128"),
		closedAs("loopback", "127.0.0.0/8", "::1/128"),
		closedAs("link-local", "169.254.0.0/16", "fe80::/10"),
		closedAs("private", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"),
		// Teredo and 6to4 carry IPv4 addresses, and 192.0.0.0/24 has every guest's.
		closedAs("reserved", "0.0.0.0/8", "192.0.0.0/24", "198.18.0.0/15", "224.0.0.0/3", "2001::/23", "2002::/16"),
	)
	globalIPv6 = netip.MustParsePrefix("2000::/3")
	nat64      = netip.MustParsePrefix("64:ff9b::/96")
)

// embedded returns the IPv4 address that an IPv6 one stands for, if it does.
func embedded(addr netip.Addr) netip.Addr {
	addr = addr.WithZone("").Unmap()
	if nat64.Contains(addr) {
		return netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	return addr
}

// Addresses is the operator's rule for the addresses that the node dials.
type Addresses struct {
	// Opened has the ranges that are reachable whatever they are.
	Opened []netip.Prefix
	// Own reports whether an address is one of the node's.
	Own func(netip.Addr) bool
}

// Judge returns nil for an address that may be dialled. A refusal doesn't give
// the address, so that a guest can't map the node's network.
func (a Addresses) Judge(addr netip.Addr) *Refusal {
	addr = embedded(addr)
	if slices.ContainsFunc(a.Opened, func(p netip.Prefix) bool { return p.Contains(addr) }) {
		return nil
	}
	const remedy = "the node's operator can open a range with --egress-allow-private"
	kind := ""
	if i := slices.IndexFunc(closed, func(c closedRange) bool { return c.Contains(addr) }); i >= 0 {
		kind = closed[i].kind
	} else if !addr.Is4() && !globalIPv6.Contains(addr) {
		kind = "reserved"
	}
	switch {
	case kind != "":
		return Refuse("private_address", "it leads to a %s address; %s", kind, remedy)
	case a.Own(addr):
		return Refuse("node_address", "it leads to the node itself; %s", remedy)
	}
	return nil
}
