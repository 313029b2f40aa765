package system

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// SetResolver makes programs ask that address for names.
func SetResolver(address string) (done bool) {
	return rewrite("/etc/resolv.conf", func(string) string { return "nameserver " + address + "\n" })
}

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
	return addDefaultRoute(fd)
}

func addDefaultRoute(fd int) error {
	// This is the kernel's struct rtentry.
	route := struct {
		_                          uintptr
		destination, gateway, mask unix.RawSockaddrInet4
		flags                      uint16
		_                          [62]byte
	}{flags: unix.RTF_UP | unix.RTF_GATEWAY}
	route.destination.Family, route.mask.Family = unix.AF_INET, unix.AF_INET
	route.gateway = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: netip.MustParseAddr(wire.HostIP).As4()}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCADDRT, uintptr(unsafe.Pointer(&route))); errno != 0 {
		return fmt.Errorf("add the default route: %w", errno)
	}
	return nil
}
