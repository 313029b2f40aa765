package agent

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// portBuffer is small, since many connections share the agent's little memory.
	portBuffer = 16 << 10
	// portWait bounds a connect, and separates the pings of a connection that is stalled.
	portWait = 5 * time.Second
	// maxUntaken is how much is dropped for a server that takes no more, so that its
	// answer can still be read, before the connection fails.
	maxUntaken = 1 << 20
)

// dial joins the call to a server on the guest's loopback.
func dial(c *call, d wire.Dial) error {
	server, err := dialLoopback(d.Port)
	if err != nil {
		return err
	}
	if err := c.reply(nil, nil); err != nil {
		return errors.Join(err, server.Close())
	}
	var writes writeState
	c.ownsInput = make(chan struct{})
	go func() {
		defer close(c.ownsInput)
		defer server.Close()
		if err := feed(c, server, &writes); err != nil {
			// A cut-off transfer must not look whole.
			_ = onSocket(server, func(fd int) error {
				return unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
			})
			return
		}
		_ = onSocket(server, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
		_ = c.reply(nil, nil)
		_, _ = io.Copy(io.Discard, struct{ io.Reader }{c.conn})
	}()
	frame := make([]byte, wire.HeaderSize+portBuffer)
	for {
		n, err := server.Read(frame[wire.HeaderSize:])
		if errors.Is(err, io.EOF) && writes.sawReset() {
			return syscall.ECONNRESET
		}
		if errors.Is(err, io.EOF) {
			return c.send(wire.TypeEnd, nil)
		}
		if err != nil {
			return err
		}
		wire.PutHeader(frame[:wire.HeaderSize+n], wire.TypeData)
		if err := c.write(frame[:wire.HeaderSize+n]); err != nil {
			return err
		}
	}
}

// writeState tells the reader of a reset that a write was told of. The kernel tells
// only one call, and gives the others EOF.
type writeState struct{ writing, reset atomic.Bool }

func (w *writeState) write(server *os.File, p []byte) (int, error) {
	w.writing.Store(true)
	defer w.writing.Store(false)
	n, err := server.Write(p)
	if errors.Is(err, syscall.ECONNRESET) {
		w.reset.Store(true)
	}
	return n, err
}

// sawReset reports whether a write has met a reset. It waits only a moment, since a write that is still blocked has seen none.
func (w *writeState) sawReset() bool {
	for i := 0; i < 20 && w.writing.Load(); i++ {
		time.Sleep(5 * time.Millisecond)
	}
	return w.reset.Load()
}

// feed passes the host's data on, and returns nil at its end.
func feed(c *call, server *os.File, writes *writeState) error {
	buf := make([]byte, portBuffer)
	in := body{c.in}
	untaken := 0
	for {
		n, err := in.Read(buf)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for rest := buf[:n]; len(rest) > 0; {
			_ = server.SetWriteDeadline(time.Now().Add(portWait))
			n, err := writes.write(server, rest)
			rest = rest[n:]
			if !errors.Is(err, os.ErrDeadlineExceeded) {
				untaken += len(rest)
				if untaken > maxUntaken {
					return err
				}
				break
			}
			// While nothing is read, only a write finds that the host has gone.
			if err := c.send(wire.TypePing, nil); err != nil {
				return err
			}
		}
	}
}
