// Package relay joins two connections.
package relay

import (
	"io"
	"net"
	"sync"
)

// Conn is a connection whose directions end separately.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
	// Reset closes it so that the other end can't take what it got for the whole.
	Reset() error
}

// TCP is a [Conn].
type TCP struct{ *net.TCPConn }

// Reset sends an RST.
func (c TCP) Reset() error {
	_ = c.SetLinger(0)
	return c.Close()
}

// Join copies both ways, and passes on the end of each direction. If either fails
// it resets both connections, and returns false. The caller closes them.
func Join(a, b Conn) (whole bool) {
	var (
		copies sync.WaitGroup
		failed sync.Once
	)
	whole = true
	for _, pair := range [][2]Conn{{a, b}, {b, a}} {
		copies.Go(func() {
			_, err := io.Copy(pair[0], pair[1])
			if err == nil {
				err = pair[0].CloseWrite()
			}
			if err != nil {
				failed.Do(func() {
					whole = false
					_ = a.Reset()
					_ = b.Reset()
				})
			}
		})
	}
	copies.Wait()
	return whole
}
