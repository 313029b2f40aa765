// Package relay joins two connections.
package relay

import (
	"io"
	"sync"
)

// Conn is a connection whose directions end separately.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join copies both ways, and passes on the end of each direction. It closes both
// connections once both directions have ended, or as soon as either fails.
func Join(a, b Conn) {
	closeBoth := func() { _, _ = a.Close(), b.Close() }
	defer closeBoth()
	var copies sync.WaitGroup
	for _, pair := range [][2]Conn{{a, b}, {b, a}} {
		copies.Go(func() {
			if _, err := io.Copy(pair[0], pair[1]); err != nil || pair[0].CloseWrite() != nil {
				closeBoth()
			}
		})
	}
	copies.Wait()
}
