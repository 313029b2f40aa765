package server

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

var tooBusy = api.Waiting(warren.Errorf(warren.ErrUnavailable,
	"the node has %d requests in flight, which is its limit; try again", maxInFlight))

// httpServer serves the node's listeners. Requests wait until it has been given a handler.
// Only the goroutine that started it may call its unexported methods.
type httpServer struct {
	// ctx ends when the node is to stop.
	ctx            context.Context
	listeners      []net.Listener
	server         *http.Server
	acceptors      sync.WaitGroup
	failed         chan error
	cancelRequests context.CancelCauseFunc
	// closing runs just before the listeners close.
	closing func()
	closed  bool
	// inFlight counts requests, since [http.Server.Shutdown] doesn't wait for WebSockets, which need a moment to close.
	inFlight atomic.Int64
	// connections counts those that have a goroutine in server, and have not been hijacked.
	connections atomic.Int64

	mu      sync.Mutex
	handler http.Handler
	// handlerChanged is closed, and replaced, whenever handler is set.
	handlerChanged chan struct{}
}

func startHTTPServer(ctx context.Context, log *slog.Logger, listeners ...net.Listener) *httpServer {
	requests, cancelRequests := context.WithCancelCause(context.WithoutCancel(ctx))
	s := &httpServer{
		ctx:            ctx,
		listeners:      listeners,
		failed:         make(chan error, len(listeners)),
		cancelRequests: cancelRequests,
		closing:        func() {},
		handlerChanged: make(chan struct{}),
	}
	s.server = &http.Server{
		Handler:           s,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ConnContext:       api.ConnContext,
		ConnState:         s.countConnection,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	for _, listener := range listeners {
		s.acceptors.Go(func() { s.failed <- s.server.Serve(listener) })
	}
	return s
}

func (s *httpServer) countConnection(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		s.connections.Add(1)
	case http.StateHijacked, http.StateClosed:
		s.connections.Add(-1)
	case http.StateActive, http.StateIdle:
	}
}

// setHandler has handler answer from now on. With nil, requests wait again.
func (s *httpServer) setHandler(handler http.Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handler = handler
	close(s.handlerChanged)
	s.handlerChanged = make(chan struct{})
}

func (s *httpServer) beforeClosing(closing func()) { s.closing = closing }

func (s *httpServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	inFlight := s.inFlight.Add(1)
	defer s.inFlight.Add(-1)
	if inFlight > maxInFlight {
		w.Header().Set("Connection", "close")
		tooBusy.ServeHTTP(w, r)
		return
	}
	for {
		s.mu.Lock()
		handler := s.handler
		changed := s.handlerChanged
		s.mu.Unlock()
		if handler != nil {
			handler.ServeHTTP(w, r)
			return
		}
		select {
		case <-changed:
		case <-s.ctx.Done():
			panic(http.ErrAbortHandler)
		case <-r.Context().Done():
			return
		}
	}
}

// wait returns nil once the node is to stop, or the error of a listener that fails first.
func (s *httpServer) wait() error {
	select {
	case err := <-s.failed:
		return err
	case <-s.ctx.Done():
		return nil
	}
}

// shutDown closes the listeners, gives requests time to finish, and then cancels them. A second call does nothing.
func (s *httpServer) shutDown() {
	if s.closed {
		return
	}
	s.closed = true
	s.closing()
	s.server.SetKeepAlivesEnabled(false)
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
	drain(&s.inFlight)
	// A create that is cancelled removes its sandbox.
	s.cancelRequests(warren.Errorf(warren.ErrUnavailable, "the node is shutting down"))
	drained := drain(&s.inFlight)
	_ = s.server.Close()
	s.acceptors.Wait()
	if drained {
		drain(&s.connections)
	}
}

// drain waits up to drainWait for a count to fall to zero, and reports whether it did.
func drain(count *atomic.Int64) bool {
	deadline := time.Now().Add(drainWait)
	for count.Load() > 0 {
		if !time.Now().Before(deadline) {
			return false
		}
		time.Sleep(10 * time.Millisecond)
	}
	return true
}
