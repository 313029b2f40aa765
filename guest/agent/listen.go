package agent

import (
	"io"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// listen returns a function that waits for the host's next connection. It turns
// away the guest's own processes, which would gain root by calling the agent.
func listen(vsock bool) (accept func() io.ReadWriteCloser, err error) {
	family := unix.AF_INET
	var addr unix.Sockaddr = &unix.SockaddrInet4{Addr: netip.MustParseAddr(wire.GuestIP).As4(), Port: wire.Port}
	if vsock {
		family = unix.AF_VSOCK
		addr = &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: wire.Port}
	}
	const flags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	fd, err := unix.Socket(family, unix.SOCK_STREAM|flags, 0)
	if err != nil {
		return nil, err
	}
	if !vsock {
		// Accepted sockets inherit this.
		if err := unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1); err != nil {
			return nil, err
		}
	}
	if err := unix.Bind(fd, addr); err != nil {
		return nil, err
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return nil, err
	}
	raw, err := os.NewFile(uintptr(fd), "listener").SyscallConn()
	if err != nil {
		return nil, err
	}
	return func() io.ReadWriteCloser {
		for {
			var (
				conn int
				peer unix.Sockaddr
				err  error
			)
			_ = raw.Read(func(fd uintptr) bool {
				conn, peer, err = unix.Accept4(int(fd), flags)
				return err != unix.EAGAIN
			})
			switch {
			case err != nil:
				// The guest is out of memory or descriptors, which can pass.
				time.Sleep(50 * time.Millisecond)
			case isHost(peer):
				return newSocket(conn)
			default:
				_ = unix.Close(conn)
			}
		}
	}, nil
}

func isHost(peer unix.Sockaddr) bool {
	switch peer := peer.(type) {
	case *unix.SockaddrVM:
		return peer.CID == unix.VMADDR_CID_HOST
	case *unix.SockaddrInet4:
		return peer.Addr == netip.MustParseAddr(wire.HostIP).As4()
	}
	return false
}
