package memnet

import (
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// stream is one direction of a connection. Its buffer has no bound, so a write never waits.
type stream struct {
	latency time.Duration

	mu sync.Mutex
	// changed wakes the reader.
	changed  *sync.Cond
	segments []segment
	// held keeps everything from the reader, while a partition lasts.
	held bool
	// ended says that the writer has sent its last segment.
	ended bool
	// err fails reads at once.
	err      error
	deadline time.Time
}

// segment is the bytes of one write. With no bytes it is the end of the stream.
type segment struct {
	data    []byte
	arrives time.Time
}

func newStream(latency time.Duration) *stream {
	s := &stream{latency: latency}
	s.changed = sync.NewCond(&s.mu)
	return s
}

// update makes a change under the lock, and wakes the reader.
func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

func (s *stream) read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		now := time.Now()
		expires := !s.deadline.IsZero()
		pending := len(s.segments) > 0 && !s.held
		switch {
		case s.err != nil:
			return 0, s.err
		case expires && !now.Before(s.deadline):
			return 0, os.ErrDeadlineExceeded
		case pending && !now.Before(s.segments[0].arrives):
			return s.take(p)
		case pending && (!expires || s.segments[0].arrives.Before(s.deadline)):
			s.waitUntil(s.segments[0].arrives)
		case expires:
			s.waitUntil(s.deadline)
		default:
			s.changed.Wait()
		}
	}
}

func (s *stream) waitUntil(moment time.Time) {
	alarm := time.AfterFunc(time.Until(moment), func() { s.update(func() {}) })
	defer alarm.Stop()
	s.changed.Wait()
}

// take reads from the first segment, which has arrived.
func (s *stream) take(p []byte) (int, error) {
	first := &s.segments[0]
	if first.data == nil {
		return 0, io.EOF
	}
	n := copy(p, first.data)
	first.data = first.data[n:]
	if len(first.data) == 0 {
		s.segments = s.segments[1:]
	}
	return n, nil
}

func (s *stream) write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return 0, net.ErrClosed
	}
	// As with TCP, a write to an end that has closed succeeds, and is lost.
	if len(p) > 0 && s.err == nil {
		s.segments = append(s.segments, segment{data: append([]byte(nil), p...), arrives: time.Now().Add(s.latency)})
		s.changed.Broadcast()
	}
	return len(p), nil
}

func (s *stream) end() {
	s.update(func() {
		if !s.ended {
			s.ended = true
			s.segments = append(s.segments, segment{arrives: time.Now().Add(s.latency)})
		}
	})
}

func (s *stream) fail(err error) {
	s.update(func() {
		s.err = err
		s.segments = nil
	})
}

// conn is one end of a connection.
type conn struct {
	in, out       *stream
	local, remote net.Addr
	// closed is called at each Close.
	closed func()
}

// Pipe returns the two ends of a connection that is on no network. Unlike those of [net.Pipe], its writes never wait.
func Pipe() (net.Conn, net.Conn) {
	return pipe(0, &net.TCPAddr{}, &net.TCPAddr{})
}

func pipe(latency time.Duration, from, to net.Addr) (dialled, accepted *conn) {
	there := newStream(latency)
	back := newStream(latency)
	dialled = &conn{in: back, out: there, local: from, remote: to, closed: func() {}}
	accepted = &conn{in: there, out: back, local: to, remote: from, closed: func() {}}
	return dialled, accepted
}

func (c *conn) Read(p []byte) (int, error)  { return c.in.read(p) }
func (c *conn) Write(p []byte) (int, error) { return c.out.write(p) }
func (c *conn) LocalAddr() net.Addr         { return c.local }
func (c *conn) RemoteAddr() net.Addr        { return c.remote }

func (c *conn) Close() error {
	c.in.fail(net.ErrClosed)
	c.out.end()
	c.closed()
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.in.update(func() { c.in.deadline = t })
	return nil
}

func (c *conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil }
