package system

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// bringUpNetwork sets no default route, so that a connection to anywhere but
// the guest itself fails at once.
func bringUpNetwork() error {
	// IPv6 would only chatter on a link whose other end has it off.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", []byte("1"), 0)
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)

	const mask = 1<<32 - 1<<(32-wire.PrefixLen)
	for _, step := range []struct {
		link    string
		request uint
		address []byte
	}{
		{"lo", unix.SIOCSIFFLAGS, nil},
		{"eth0", unix.SIOCSIFADDR, netip.MustParseAddr(wire.GuestIP).AsSlice()},
		{"eth0", unix.SIOCSIFNETMASK, binary.BigEndian.AppendUint32(nil, mask)},
		{"eth0", unix.SIOCSIFFLAGS, nil},
	} {
		req, err := unix.NewIfreq(step.link)
		if err != nil {
			return err
		}
		if step.address == nil {
			req.SetUint16(unix.IFF_UP | unix.IFF_MULTICAST)
		} else if err := req.SetInet4Addr(step.address); err != nil {
			return err
		}
		if err := unix.IoctlIfreq(fd, step.request, req); err != nil {
			return fmt.Errorf("%s: %w", step.link, err)
		}
	}
	return nil
}
