// Package network owns each machine's network namespace, which holds a tap and
// the node's sockets, and no way out. Every guest has the same addresses, so a snapshot restores into
// any namespace unchanged.
//
// It is implementation, and no part of Warren's Go API.
package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/osthread"
)

// Memory snapshots hold these, so they never change.
const (
	TapName  = "tap0"
	HostMAC  = "02:77:72:6e:00:01"
	GuestMAC = "02:77:72:6e:00:02"
)

// Namespace is a handle on a network namespace. The namespace has no name and
// no mount, so it can't leak: it ends with its last handle and process.
type Namespace struct{ file *os.File }

// New makes a namespace whose tap is up and can be opened by uid alone.
func New(uid int) (*Namespace, error) {
	var ns Namespace
	err := osthread.Disposable(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		if err := addTap(uid); err != nil {
			return fmt.Errorf("make a tap: %w", err)
		}
		ns.file, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	if err != nil {
		return nil, err
	}
	return &ns, nil
}

func addTap(uid int) error {
	// A kernel without IPv6 has no such file.
	err := os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	nl, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer nl.Close()

	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: TapName},
		Mode:      netlink.TUNTAP_MODE_TAP,
		Flags:     netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
		Owner:     uint32(uid),
		Group:     uint32(uid),
	}
	if err := nl.LinkAdd(tap); err != nil {
		return err
	}
	hostMAC, _ := net.ParseMAC(HostMAC)
	guestMAC, _ := net.ParseMAC(GuestMAC)
	return errors.Join(
		nl.LinkSetHardwareAddr(tap, hostMAC),
		nl.AddrAdd(tap, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(wire.HostIP), Mask: net.CIDRMask(wire.PrefixLen, 32)}}),
		nl.LinkSetUp(tap),
		// A fixed entry saves the first dial an ARP round trip.
		nl.NeighAdd(&netlink.Neigh{LinkIndex: tap.Index, State: netlink.NUD_PERMANENT, IP: net.ParseIP(wire.GuestIP), HardwareAddr: guestMAC}),
	)
}

// Of returns the namespace that a process is in.
func Of(pid int) (*Namespace, error) {
	file, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return nil, err
	}
	return &Namespace{file}, nil
}

// Enter moves the calling thread, which must be disposable, into the namespace.
func (n *Namespace) Enter() error {
	raw, err := n.file.SyscallConn()
	if err != nil {
		return err
	}
	var setErr error
	err = raw.Control(func(fd uintptr) { setErr = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	if err := errors.Join(err, setErr); err != nil {
		return fmt.Errorf("enter the network namespace: %w", err)
	}
	return nil
}

// DialGuest connects to a TCP port of the guest.
func (n *Namespace) DialGuest(ctx context.Context, port int) (conn net.Conn, err error) {
	err = osthread.Disposable(func() error {
		if err := n.Enter(); err != nil {
			return err
		}
		// For one literal address, the dialer makes its socket on the calling thread.
		var dialer net.Dialer
		conn, err = dialer.DialContext(ctx, "tcp4", net.JoinHostPort(wire.GuestIP, strconv.Itoa(port)))
		return err
	})
	return conn, err
}

// Close drops this handle.
func (n *Namespace) Close() error { return n.file.Close() }
