package egress

import (
	"crypto/tls"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// stream is a connection that can be read ahead.
type stream struct {
	net.Conn
	// ahead has been read, and not yet passed on.
	ahead          []byte
	received, sent atomic.Int64
	// reads and writes are nil if they have no bound.
	reads, writes *pace
	// see, if it is set, is shown what Read returns.
	see func([]byte)
	// closed, if it is set, is called once.
	closed  func()
	closing sync.Once
}

// more reads further ahead.
func (s *stream) more() error {
	s.ahead = slices.Grow(s.ahead, 2<<10)
	n, err := s.receive(s.ahead[len(s.ahead):cap(s.ahead)])
	s.ahead = s.ahead[:len(s.ahead)+n]
	if n > 0 {
		return nil
	}
	return err
}

// begun returns once there is something to read.
func (s *stream) begun() error {
	if len(s.ahead) > 0 {
		return nil
	}
	return s.more()
}

// listen runs read in the background. stop interrupts it, and waits until it has returned.
func (s *stream) listen(read func()) (done <-chan struct{}, stop func()) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		read()
	}()
	return ended, func() {
		_ = s.SetReadDeadline(time.Unix(1, 0))
		<-ended
		_ = s.SetReadDeadline(time.Time{})
	}
}

func (s *stream) Read(p []byte) (n int, err error) {
	if s.see != nil {
		defer func() { s.see(p[:n]) }()
	}
	if len(s.ahead) == 0 {
		return s.receive(p)
	}
	n = copy(p, s.ahead)
	s.ahead = s.ahead[n:]
	if len(s.ahead) == 0 {
		s.ahead = nil
	}
	return n, nil
}

func (s *stream) receive(p []byte) (int, error) {
	n, err := s.Conn.Read(s.reads.first(p))
	s.received.Add(int64(n))
	s.reads.pay(n)
	return n, err
}

func (s *stream) Write(p []byte) (done int, err error) {
	for done < len(p) && err == nil {
		part := s.writes.first(p[done:])
		s.writes.pay(len(part))
		var n int
		n, err = s.Conn.Write(part)
		s.sent.Add(int64(n))
		done += n
	}
	return done, err
}

func (s *stream) CloseWrite() error {
	if conn, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return nil
}

// Close delivers what has been written.
func (s *stream) Close() error { return s.end(-1) }

// Reset closes it so that the other end can't take what it got for the whole.
func (s *stream) Reset() error { return s.end(0) }

func (s *stream) end(linger int) (err error) {
	s.closing.Do(func() {
		if tcp, ok := s.Conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(linger)
		}
		// First, or TLS would say that it ended cleanly.
		if secured, ok := s.Conn.(*tls.Conn); ok && linger == 0 {
			if under, ok := secured.NetConn().(*stream); ok {
				_ = under.Reset()
			}
		}
		err = s.Conn.Close()
		if s.closed != nil {
			s.closed()
		}
	})
	return err
}
