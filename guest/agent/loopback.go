package agent

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// dialLoopback tries both addresses, since a server that was given "localhost" may have either.
// It does without package net, with which `go install` would link the agent against a C library.
func dialLoopback(port uint16) (*os.File, error) {
	conn, err := connect(unix.AF_INET, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: int(port)})
	if err != nil {
		conn, err = connect(unix.AF_INET6, &unix.SockaddrInet6{Addr: netip.IPv6Loopback().As16(), Port: int(port)})
	}
	if err != nil {
		return nil, wire.Errorf(wire.CodeNotFound, "nothing in the sandbox is listening on port %d", port)
	}
	return conn, nil
}

func connect(family int, to unix.Sockaddr) (_ *os.File, err error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	err = unix.Connect(fd, to)
	conn := os.NewFile(uintptr(fd), "loopback")
	if errors.Is(err, unix.EINPROGRESS) {
		err = awaitConnection(conn)
	}
	// With no listener, a socket that happens to get that very port connects to itself.
	if own, _ := unix.Getsockname(fd); err == nil && portOf(own) == portOf(to) {
		err = unix.ECONNREFUSED
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func awaitConnection(conn *os.File) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	_ = conn.SetWriteDeadline(time.Now().Add(portWait))
	var failure error
	err = raw.Write(func(fd uintptr) bool {
		if _, err := unix.Getpeername(int(fd)); err == nil {
			return true
		}
		if code, _ := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR); code != 0 {
			failure = unix.Errno(code)
		}
		return failure != nil
	})
	return cmp.Or(err, failure)
}

func portOf(address unix.Sockaddr) int {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return a.Port
	case *unix.SockaddrInet6:
		return a.Port
	}
	return 0
}

// onSocket keeps the descriptor from being closed while it is used.
func onSocket(conn *os.File, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return cmp.Or(closed, err)
}
