package testnet

import (
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/osthread"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// Namespace is a network namespace with no name, which ends with the last process in it.
type Namespace struct{ file *os.File }

func newNamespace() (n Namespace, err error) {
	err = osthread.Disposable(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		n.file, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return n, err
}

// Inside runs f there, where it can listen, or start a program.
func (n Namespace) Inside(f func() error) error {
	return osthread.Disposable(func() error {
		if err := unix.Setns(int(n.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

var lans atomic.Int32

// LAN is a bridge in a program that has called [Isolate], with a namespace for each machine on it.
type LAN struct {
	// IP is the program's own address there.
	IP       string
	t        testing.TB
	bridge   netlink.Link
	machines int
}

// NewLAN makes a LAN that lasts until the test ends.
func NewLAN(t testing.TB) *LAN {
	t.Helper()
	number := lans.Add(1)
	l := &LAN{IP: fmt.Sprintf("10.77.%d.1", number), t: t, bridge: &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{
		// Left to itself, a bridge changes its address as machines come and go.
		Name: fmt.Sprint("lan", number), HardwareAddr: net.HardwareAddr{2, 77, 0, 0, 0, byte(number)},
	}}}
	testenv.Must(t, netlink.LinkAdd(l.bridge))
	testenv.Must(t, address(l.bridge.Attrs().Name, l.IP))
	t.Cleanup(func() { testenv.Must(t, netlink.LinkDel(l.bridge)) })
	return l
}

// Machine is a namespace on a [LAN].
type Machine struct {
	Namespace
	IP string
}

// Add plugs in a new machine.
func (l *LAN) Add() Machine {
	l.t.Helper()
	l.machines++
	namespace, err := newNamespace()
	testenv.Must(l.t, err)
	l.t.Cleanup(func() { _ = namespace.file.Close() })
	m := Machine{namespace, fmt.Sprint(l.IP, l.machines)}
	bridge := l.bridge.Attrs()
	attrs := netlink.LinkAttrs{Name: fmt.Sprint(bridge.Name, "-", l.machines), MasterIndex: bridge.Index, Flags: net.FlagUp}
	testenv.Must(l.t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: attrs, PeerName: "eth0", PeerNamespace: netlink.NsFd(namespace.file.Fd())}))
	testenv.Must(l.t, m.Inside(upLoopback))
	testenv.Must(l.t, m.Inside(func() error { return address("eth0", m.IP) }))
	return m
}

// CutOff has nftables drop all that passes between the machine and those addresses, and nothing else.
func (m Machine) CutOff(ips ...string) error {
	conn, err := nftables.New(nftables.WithNetNSFd(int(m.file.Fd())))
	if err != nil {
		return err
	}
	conn.FlushRuleset()
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "partition"})
	// The offsets are those of the source and the destination in an IPv4 header.
	for offset, hook := range map[uint32]*nftables.ChainHook{12: nftables.ChainHookInput, 16: nftables.ChainHookOutput} {
		chain := conn.AddChain(&nftables.Chain{
			Name: fmt.Sprint("at", offset), Table: table, Type: nftables.ChainTypeFilter,
			Hooknum: hook, Priority: nftables.ChainPriorityFilter,
		})
		for _, ip := range ips {
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
				&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4},
				&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: net.ParseIP(ip).To4()},
				&expr.Verdict{Kind: expr.VerdictDrop},
			}})
		}
	}
	return conn.Flush()
}
