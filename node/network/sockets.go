package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/osthread"
)

const (
	// proxyPort is below those that the kernel picks for the node's calls to the agent.
	proxyPort = 1025
	// backlog bounds the kernel's memory for connections that the node has yet to take.
	backlog = 256
)

// Sockets are all that a guest's packets can reach.
type Sockets struct {
	// TCP gets every connection, with the address that the guest dialled as its local one.
	TCP net.Listener
	// DNS gets every datagram for port 53.
	DNS *net.UDPConn
}

// Close closes both.
func (s Sockets) Close() {
	if s.TCP != nil {
		_ = s.TCP.Close()
	}
	if s.DNS != nil {
		_ = s.DNS.Close()
	}
}

// Listen makes the namespace answer for every address, and opens its sockets. It can
// be repeated once those are closed, and until then the guest's connections are refused.
func (n *Namespace) Listen() (s Sockets, err error) {
	err = osthread.Disposable(func() (err error) {
		if err := n.Enter(); err != nil {
			return err
		}
		if s, err = openSockets(); err != nil {
			return fmt.Errorf("open the guest's sockets: %w", err)
		}
		if err := claimAddresses(); err != nil {
			return fmt.Errorf("route the guest's packets: %w", err)
		}
		if err := divertTCP(); err != nil {
			return fmt.Errorf("add the nftables rule: %w; the kernel needs the modules nf_tables and nft_tproxy", err)
		}
		return nil
	})
	if err != nil {
		s.Close()
		return Sockets{}, err
	}
	return s, nil
}

// makeTransparent lets a socket speak as any address, and has it say which address each datagram was for.
func makeTransparent(_, _ string, raw syscall.RawConn) error {
	var transparentErr, infoErr error
	err := raw.Control(func(fd uintptr) {
		transparentErr = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1)
		infoErr = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_PKTINFO, 1)
	})
	return errors.Join(err, transparentErr, infoErr)
}

func openSockets() (s Sockets, err error) {
	config := net.ListenConfig{Control: makeTransparent}
	config.SetMultipathTCP(false)
	if s.TCP, err = config.Listen(context.Background(), "tcp4", fmt.Sprint(wire.HostIP, ":", proxyPort)); err != nil {
		return s, err
	}
	if raw, err := s.TCP.(*net.TCPListener).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Listen(int(fd), backlog) })
	}
	dns, err := config.ListenPacket(context.Background(), "udp4", ":53")
	s.DNS, _ = dns.(*net.UDPConn)
	return s, err
}

// claimAddresses makes every address but the guest's the namespace's own. Nothing is
// forwarded, a packet from any other address is dropped, and other UDP is refused at once.
func claimAddresses() error {
	for name, value := range map[string]string{
		// A ping would be answered for hosts that don't exist.
		"icmp_echo_ignore_all": "1",
		// Refusals would be rationed, and on older kernels from the host's own allowance.
		"icmp_ratemask": "0",
	} {
		if err := os.WriteFile("/proc/sys/net/ipv4/"+name, []byte(value), 0); err != nil {
			return err
		}
	}
	nl, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer nl.Close()
	tap, err := nl.LinkByName(TapName)
	if err != nil {
		return err
	}
	return nl.RouteReplace(&netlink.Route{
		Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_MAIN, Scope: netlink.SCOPE_HOST, LinkIndex: tap.Attrs().Index,
		Dst: &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)},
	})
}

// divertTCP uses tproxy, and not address translation, which would let a guest fill the host's table of connections.
func divertTCP() error {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return err
	}
	// Closing waits for the kernel to finish with the change, which takes milliseconds.
	defer func() { go conn.CloseLasting() }() //nolint:errcheck // Nothing is left to do about it.
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "warren"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "egress", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle,
	})
	conn.FlushChain(chain)
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{unix.IPPROTO_TCP}},
		&expr.Immediate{Register: 1, Data: netip.MustParseAddr(wire.HostIP).AsSlice()},
		&expr.Immediate{Register: 2, Data: binaryutil.BigEndian.PutUint16(proxyPort)},
		&expr.TProxy{Family: unix.NFPROTO_IPV4, TableFamily: unix.NFPROTO_IPV4, RegAddr: 1, RegPort: 2},
	}})
	return conn.Flush()
}

// IsOwn reports whether an address is this machine's. In doubt it says yes.
func IsOwn(addr netip.Addr) bool {
	routes, err := netlink.RouteGet(addr.AsSlice())
	if errors.Is(err, unix.ENETUNREACH) || errors.Is(err, unix.EHOSTUNREACH) || errors.Is(err, unix.EOPNOTSUPP) {
		return false
	}
	return err != nil || len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST
}
