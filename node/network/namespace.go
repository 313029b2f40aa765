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
	"net"
	"os"
	"strconv"
	"time"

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

// tapCloseWait allows for a host so busy that a new process waits long for a processor.
const tapCloseWait = 30 * time.Second

// Namespace is a handle on a network namespace. The namespace has no name and
// no mount, so it can't leak: it ends with its last handle and process.
type Namespace struct{ file *os.File }

// New makes a namespace whose tap is up and can be opened by uid alone.
func New(uid int) (*Namespace, error) {
	var ns Namespace
	err := osthread.Disposable(func() (err error) {
		err = unix.Unshare(unix.CLONE_NEWNET)
		if errors.Is(err, unix.ENOSPC) {
			// Passed on, that error would be taken for a full disk.
			return errors.New("the host allows no more network namespaces; raise the sysctl user.max_net_namespaces")
		}
		if err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		if err := resetInherited(); err != nil {
			return fmt.Errorf("set up the network namespace: %w", err)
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
	hostIP := &net.IPNet{IP: net.ParseIP(wire.HostIP), Mask: net.CIDRMask(wire.PrefixLen, 32)}
	if err := nl.LinkSetHardwareAddr(tap, hostMAC); err != nil {
		return err
	}
	if err := nl.AddrAdd(tap, &netlink.Addr{IPNet: hostIP}); err != nil {
		return err
	}
	if err := nl.LinkSetUp(tap); err != nil {
		return err
	}
	// A fixed entry saves the first dial an ARP round trip.
	guest := &netlink.Neigh{LinkIndex: tap.Index, State: netlink.NUD_PERMANENT, IP: net.ParseIP(wire.GuestIP), HardwareAddr: guestMAC}
	if err := nl.NeighAdd(guest); err != nil {
		return err
	}
	return awaitTapClosed(nl)
}

// awaitTapClosed returns once a hypervisor can open the tap, which takes one descriptor at
// a time. A process that was forked while the tap was being made holds that one until it execs.
func awaitTapClosed(nl *netlink.Handle) error {
	deadline := time.Now().Add(tapCloseWait)
	for time.Now().Before(deadline) {
		tap, err := nl.LinkByName(TapName)
		if err != nil {
			return err
		}
		// It has a carrier for as long as it is open.
		if tap.Attrs().RawFlags&unix.IFF_LOWER_UP == 0 {
			return nil
		}
		time.Sleep(time.Millisecond)
	}
	return fmt.Errorf("another process has held it open for %s", tapCloseWait)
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
