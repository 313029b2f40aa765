// Package inprocess lets an HTTP client call a handler of its own process, WebSockets
// included. The node's listener won't do, since its certificate is for another name
// and it closes before the requests in flight are over.
//
// It is implementation, and no part of Warren's Go API.
package inprocess

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
)

// Connect returns a client whose every request goes to handler, whatever its host, with the values of base.
// hangUp closes its connections, and returns once the handler has ended for each.
func Connect(base context.Context, handler http.Handler, log *slog.Logger) (_ *http.Client, hangUp func()) {
	l := &listener{conns: make(chan net.Conn)}
	l.open, l.shut = context.WithCancel(context.WithoutCancel(base))
	// The server doesn't keep track of the requests that became WebSockets.
	var serving sync.WaitGroup
	// mu keeps a request from being counted once the wait has begun.
	var mu sync.Mutex
	admit := func() bool {
		mu.Lock()
		defer mu.Unlock()
		if l.open.Err() != nil {
			return false
		}
		serving.Add(1)
		return true
	}
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !admit() {
				panic(http.ErrAbortHandler)
			}
			defer serving.Done()
			handler.ServeHTTP(w, r)
		}),
		BaseContext: func(net.Listener) context.Context { return l.open },
		ErrorLog:    slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go server.Serve(l) //nolint:errcheck // It ends only when the listener is closed.
	return &http.Client{Transport: &http.Transport{DialContext: l.dial, DisableCompression: true}}, func() {
		mu.Lock()
		l.shut()
		mu.Unlock()
		serving.Wait()
	}
}

// listener accepts the pipes that its own dial makes, and closes them when it is closed.
type listener struct {
	conns chan net.Conn
	open  context.Context
	shut  context.CancelFunc
}

func (l *listener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		context.AfterFunc(l.open, func() { _ = far.Close() })
		return near, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.shut()
	return nil
}

func (*listener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "pipe"} }
