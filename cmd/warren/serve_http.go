package main

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api"
)

const (
	// drainWait is how long requests in flight get once the node is told to end.
	drainWait = 10 * time.Second
	// maxInFlight counts WebSockets and service URLs too.
	maxInFlight = 100_000
)

var tooBusy = api.Waiting(warren.Errorf(warren.ErrUnavailable, "the node has %d requests in flight, which is its limit; try again", maxInFlight))

// door serves the node's listeners. Requests wait until it has been given a handler.
type door struct {
	ctx       context.Context
	listeners []net.Listener
	server    *http.Server
	failed    chan error
	cutOff    context.CancelCauseFunc
	// close returns once ctx has ended or a listener has failed, and the requests are over.
	close func() error
	// inFlight is needed since Shutdown doesn't wait for WebSockets, which need a moment to say goodbye.
	inFlight atomic.Int64

	mu      sync.Mutex
	handler http.Handler
	// given is closed at the next handler.
	given chan struct{}
	last  func()
}

func openDoor(ctx context.Context, log *slog.Logger, listeners ...net.Listener) *door {
	d := &door{ctx: ctx, listeners: listeners, failed: make(chan error, len(listeners)), given: make(chan struct{}), last: func() {}}
	requests, cutOff := context.WithCancelCause(context.WithoutCancel(ctx))
	d.cutOff, d.close = cutOff, sync.OnceValue(d.await)
	d.server = &http.Server{
		Handler:           d,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ConnContext:       api.ConnContext,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	for _, l := range listeners {
		go func() { d.failed <- d.server.Serve(l) }()
	}
	return d
}

// answerWith sets the handler. With nil, requests wait again.
func (d *door) answerWith(handler http.Handler) {
	d.mu.Lock()
	defer d.mu.Unlock()
	close(d.given)
	d.handler, d.given = handler, make(chan struct{})
}

func (d *door) beforeClosing(last func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last = last
}

func (d *door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer d.inFlight.Add(-1)
	if d.inFlight.Add(1) > maxInFlight {
		w.Header().Set("Connection", "close")
		tooBusy.ServeHTTP(w, r)
		return
	}
	for {
		d.mu.Lock()
		handler, given := d.handler, d.given
		d.mu.Unlock()
		if handler != nil {
			handler.ServeHTTP(w, r)
			return
		}
		select {
		case <-given:
		case <-d.ctx.Done():
			panic(http.ErrAbortHandler)
		case <-r.Context().Done():
			return
		}
	}
}

func (d *door) await() (err error) {
	select {
	case err = <-d.failed:
	case <-d.ctx.Done():
	}
	drain := func() {
		for deadline := time.Now().Add(drainWait); d.inFlight.Load() > 0 && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
	}
	d.mu.Lock()
	d.last()
	d.mu.Unlock()
	d.server.SetKeepAlivesEnabled(false)
	for _, l := range d.listeners {
		_ = l.Close()
	}
	drain()
	// A create that is cut off removes its sandbox.
	d.cutOff(warren.Errorf(warren.ErrUnavailable, "the node is shutting down"))
	drain()
	_ = d.server.Close()
	return err
}
