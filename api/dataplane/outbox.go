package dataplane

import (
	"bufio"
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// outboxRoom is the backlog at which output waits.
	outboxRoom = 128 << 10
	// outboxLimit leaves space beyond that for the largest message and for
	// pongs. Only a client that pings without ever reading reaches it.
	outboxLimit = 2 << 20
)

// outbox is a connection whose writes never block. The WebSocket library drops
// a connection on which a pong waits 5 s behind another write, and that is just
// what a slow reader causes. So output waits for room outside the library, and
// control frames always go straight in.
type outbox struct {
	net.Conn

	mu      sync.Mutex
	backlog []byte
	err     error // no write is taken once it is set

	filled  chan struct{}
	emptied chan struct{}
	// dead is closed once nothing more will be sent.
	dead chan struct{}
}

// outboxHijacker puts an outbox under the connection that an upgrade takes over.
type outboxHijacker struct {
	http.ResponseWriter
	box *outbox
}

func (h *outboxHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, rw, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	h.box = &outbox{Conn: conn, filled: make(chan struct{}, 1), emptied: make(chan struct{}, 1), dead: make(chan struct{})}
	go h.box.pump()
	return h.box, bufio.NewReadWriter(rw.Reader, bufio.NewWriter(h.box)), nil
}

func (o *outbox) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err == nil && len(o.backlog)+len(p) > outboxLimit {
		o.err = errors.New("the client sends pings and reads nothing")
	}
	if o.err != nil {
		return 0, o.err
	}
	o.backlog = append(o.backlog, p...)
	signal(o.filled)
	return len(p), nil
}

// pump runs until a write fails, or until Close.
func (o *outbox) pump() {
	defer close(o.dead)
	var batch []byte
	for range o.filled {
		o.mu.Lock()
		batch, o.backlog = o.backlog, batch[:0]
		last := o.err != nil
		o.mu.Unlock()
		signal(o.emptied)
		if _, err := o.Conn.Write(batch); err != nil || last {
			return
		}
	}
}

// room waits until the client has taken enough for more output to be written.
func (o *outbox) room(ctx context.Context) error {
	for {
		o.mu.Lock()
		n := len(o.backlog)
		o.mu.Unlock()
		if n < outboxRoom {
			return nil
		}
		select {
		case <-o.emptied:
		case <-o.dead:
			return net.ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Close gives the backlog, which may end with a close frame, a second to leave.
func (o *outbox) Close() error {
	o.mu.Lock()
	o.err = net.ErrClosed
	o.mu.Unlock()
	signal(o.filled)
	_ = o.SetWriteDeadline(time.Now().Add(time.Second))
	<-o.dead
	return o.Conn.Close()
}

// signal wakes the receiver of c, which has room for one value.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
