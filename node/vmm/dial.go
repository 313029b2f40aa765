package vmm

import (
	"context"
	"errors"
	"net"
	"time"
)

var errEnded = errors.New("its machine has ended")

// Dial connects to the guest's agent. It keeps trying until ctx or the machine
// ends. The connection ends when the machine is destroyed or released.
func (m *Machine) Dial(ctx context.Context) (net.Conn, error) {
	// A try that comes too early can go unanswered, and a busy guest can be
	// slow, so tries start short and grow.
	limit, wait := 250*time.Millisecond, time.Millisecond
	for {
		try, cancel := context.WithTimeout(ctx, limit)
		conn, err := m.host.Driver.Dial(try, m.workDir(), m.network)
		if try.Err() != nil {
			limit = min(limit*5/4, 10*time.Second)
		}
		cancel()
		if err == nil {
			return guestConn{conn, context.AfterFunc(m.held, func() { sever(conn) })}, nil
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-m.Done():
			return nil, errEnded
		case <-m.held.Done():
			return nil, errEnded
		case <-time.After(wait):
			wait = min(2*wait, 50*time.Millisecond)
		}
	}
}

type guestConn struct {
	net.Conn
	forget func() bool
}

func (c guestConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

// sever ends a connection over a tap, which gets no word that its guest is gone.
// What has arrived can still be read. A hypervisor's own sockets close with it.
func sever(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		// A lingering socket would keep the namespace alive.
		_ = errors.Join(tcp.SetLinger(0), tcp.CloseRead(), tcp.CloseWrite())
	}
}
