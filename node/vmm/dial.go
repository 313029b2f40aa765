package vmm

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

// endingWait allows for a hypervisor that drops its connections before it exits.
const endingWait = 3 * time.Second

const longestTry = 10 * time.Second

var errEnded = errors.New("its machine has ended")

// Dial connects to the guest's agent. It keeps trying until ctx or the machine
// ends. The connection ends when the machine is destroyed or released. While the machine
// is stalled, Dial and the connection fail with [Machine.Stalled].
func (m *Machine) Dial(ctx context.Context) (net.Conn, error) {
	running := m.stalls.current()
	if running.Err() != nil {
		return nil, context.Cause(running)
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(running, func() { stop(context.Cause(running)) })()
	defer time.AfterFunc(suspectAfter, m.examine).Stop()

	// A try that comes too early can go unanswered, and a busy guest can be
	// slow, so tries start short and grow.
	limit := 250 * time.Millisecond
	wait := time.Millisecond
	if m.answering.Load() {
		// Each try that is given up would only add to a busy guest's work.
		limit = longestTry
	}
	for {
		try, cancel := context.WithTimeout(ctx, limit)
		conn, err := m.host.Driver.Dial(try, m.workDir(), m.network)
		if try.Err() != nil {
			limit = min(limit*5/4, longestTry)
		}
		cancel()
		if err == nil {
			m.answering.Store(true)
			return m.newGuestConn(running, conn), nil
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

// guestConn is a connection to a guest's agent, which ends when its machine stalls or is released.
type guestConn struct {
	net.Conn
	// forget and forgetStall end the waits for the machine to be let go, and to stall.
	forget, forgetStall func() bool
	// running ends when the machine stalls.
	running context.Context
	// open ends when the connection is closed, or its machine is let go.
	open context.Context
	shut context.CancelFunc
	// heard belongs to Read.
	heard bool
}

func (m *Machine) newGuestConn(running context.Context, conn net.Conn) *guestConn {
	c := &guestConn{Conn: conn, running: running}
	c.open, c.shut = context.WithCancel(m.held)
	c.forget = context.AfterFunc(m.held, func() { sever(conn) })
	c.forgetStall = context.AfterFunc(running, func() {
		sever(conn)
		_ = conn.Close()
	})
	return c
}

func (c *guestConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil && c.running.Err() != nil {
		return n, context.Cause(c.running)
	}
	return n, err
}

// Read holds back the news that a guest broke off a call. That nearly always
// means that its machine is ending, and a client that heard before the node had
// recorded why would wake the sandbox and never learn it.
func (c *guestConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && c.running.Err() != nil {
		return n, context.Cause(c.running)
	}
	if c.heard && (errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)) {
		_ = Sleep(c.open, endingWait)
	}
	c.heard = c.heard || n > 0
	return n, err
}

func (c *guestConn) Close() error {
	c.forget()
	c.forgetStall()
	c.shut()
	return c.Conn.Close()
}

// sever ends a connection over a tap, which gets no word that its guest is gone.
// What has arrived can still be read. A hypervisor's own sockets close with it.
func sever(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		// A lingering socket would keep the namespace alive.
		_ = tcp.SetLinger(0)
		_ = tcp.CloseRead()
		_ = tcp.CloseWrite()
	}
}
