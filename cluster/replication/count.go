package replication

import (
	"io"
	"sync/atomic"
)

// CountSent returns w, made to add to [Transport.Sent]. It is for copies that go by calls of their own.
func (c *Transport) CountSent(w io.Writer) io.Writer { return io.MultiWriter(w, counter{&c.Sent}) }

// CountReceived returns r, made to add to [Transport.Received].
func (c *Transport) CountReceived(r io.Reader) io.Reader {
	return io.TeeReader(r, counter{&c.Received})
}

type counter struct{ total *atomic.Int64 }

func (c counter) Write(p []byte) (int, error) {
	c.total.Add(int64(len(p)))
	return len(p), nil
}
