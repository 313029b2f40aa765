package api

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/api/dataplane"
	"github.com/warren-sandbox/warren/cluster/peer"
)

const (
	// recheckEvery is how often a request that lasts has its access checked again.
	recheckEvery = 500 * time.Millisecond
	// goodbyeWait is how long a request that has lost its access has to tell its client, before its connection is closed.
	goodbyeWait = time.Second
)

type connKey struct{}

// ConnContext is for the [http.Server] that serves the API. It lets a revocation close a request's connection.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(peer.ConnContext(ctx, conn), connKey{}, conn)
}

// refusal writes an error in the form of a dialect.
type refusal = func(http.ResponseWriter, error)

// whileAllowed serves a request for as long as check returns nil. Then the request's context ends, a reply that
// has not begun is replaced by check's error, and the connection is closed, whatever the handler is waiting for.
func whileAllowed(w http.ResponseWriter, r *http.Request, check func() error, refuse refusal, serve http.HandlerFunc) {
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	g := &guard{ResponseWriter: w, check: check, refuse: refuse, cancel: cancel}
	g.conn, _ = ctx.Value(connKey{}).(net.Conn)
	g.mu.Lock()
	g.timer = time.AfterFunc(recheckEvery, func() { _ = g.recheck() })
	g.mu.Unlock()
	defer g.finish()
	serve(g, r.WithContext(ctx))
}

// guard is the response writer of a request that can lose its access.
type guard struct {
	http.ResponseWriter
	check  func() error
	refuse refusal
	cancel context.CancelCauseFunc
	// conn is nil under a server that lacks [ConnContext].
	conn net.Conn

	mu    sync.Mutex
	timer *time.Timer
	// lost is why the access ended, once it has.
	lost     error
	finished bool

	// These belong to whoever writes the reply.
	begun bool
	// closing says that the reply has told the client that the connection ends with it.
	closing bool
	// refusal is set if it was sent in place of the handler's reply.
	refusal error
}

// recheck returns why the access has ended, if it has.
func (g *guard) recheck() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lost != nil || g.finished {
		return g.lost
	}
	g.lost = g.check()
	if g.lost == nil {
		g.timer.Reset(recheckEvery)
		return nil
	}
	g.cancel(dataplane.AccessLost(g.lost))
	if g.conn != nil {
		time.AfterFunc(goodbyeWait, func() { _ = g.conn.Close() })
	}
	return g.lost
}

func (g *guard) finish() {
	g.mu.Lock()
	g.finished = true
	g.timer.Stop()
	lost := g.lost
	g.mu.Unlock()
	if lost != nil && !g.closing {
		// The reply must not look whole, and the connection must carry no other request.
		panic(http.ErrAbortHandler)
	}
}

func (g *guard) Unwrap() http.ResponseWriter { return g.ResponseWriter }

func (g *guard) WriteHeader(status int) {
	if status < http.StatusOK {
		g.ResponseWriter.WriteHeader(status)
		return
	}
	if g.begun {
		return
	}
	g.begun = true
	lost := g.recheck()
	if lost == nil {
		g.ResponseWriter.WriteHeader(status)
		return
	}

	header := g.Header()
	id := header.Get(requestIDHeader)
	clear(header)
	if id != "" {
		header.Set(requestIDHeader, id)
	}
	header.Set("Connection", "close")
	g.closing = true
	if status == http.StatusNoContent {
		// It gives nothing away, and is the answer to a key that revokes itself.
		g.ResponseWriter.WriteHeader(status)
		return
	}
	g.refusal = lost
	g.refuse(g.ResponseWriter, lost)
}

func (g *guard) Write(p []byte) (int, error) {
	g.WriteHeader(http.StatusOK)
	if g.refusal != nil {
		return 0, g.refusal
	}
	return g.ResponseWriter.Write(p)
}

// FlushError flushes the reply for [http.ResponseController], after a last check if it has not begun.
func (g *guard) FlushError() error {
	g.WriteHeader(http.StatusOK)
	return http.NewResponseController(g.ResponseWriter).Flush()
}

// RecordFault has an error logged, unless the request failed because it lost its access.
func (g *guard) RecordFault(err error) {
	if rec := recorderOf(g); rec != nil && g.recheck() == nil {
		rec.RecordFault(err)
	}
}
