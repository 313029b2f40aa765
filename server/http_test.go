package server

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestOneRequestTooManyIsRefusedAtOnce(t *testing.T) {
	s := startHTTPServer(t.Context(), slog.Default())
	s.setHandler(http.NotFoundHandler())
	ask := func() *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		s.ServeHTTP(w, httptest.NewRequest("GET", "/v1/nodes", nil))
		return w
	}
	s.inFlight.Store(maxInFlight)
	refused := ask()
	testenv.Equal(t, "status", refused.Code, 503)
	testenv.Contains(t, refused.Body.String(), "100000 requests in flight")
	s.inFlight.Add(-1)
	testenv.Equal(t, "once one has ended", ask().Code, 404)
}

// pipeListener accepts the connections that are sent on conns.
type pipeListener struct {
	conns chan net.Conn
	close func()
}

func newPipeListener() pipeListener {
	conns := make(chan net.Conn)
	return pipeListener{conns: conns, close: sync.OnceFunc(func() { close(conns) })}
}

func (l pipeListener) Accept() (net.Conn, error) {
	conn, open := <-l.conns
	if !open {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (l pipeListener) Close() error {
	l.close()
	return nil
}

func (pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

func TestAShutdownGivesARequestTimeAndThenCancelsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := newPipeListener()
		s := startHTTPServer(t.Context(), slog.Default(), listener)
		causes := make(chan error, 1)
		s.setHandler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			causes <- context.Cause(r.Context())
		}))
		near, far := net.Pipe()
		defer near.Close()
		listener.conns <- far
		_, err := io.WriteString(near, "GET / HTTP/1.1\r\nHost: node\r\n\r\n")
		testenv.Must(t, err)
		synctest.Wait()

		began := time.Now()
		s.shutDown()
		testenv.Fails(t, <-causes, warren.ErrUnavailable, "shutting down")
		testenv.Equal(t, "its time", time.Since(began).Truncate(time.Second), drainWait)
		testenv.Equal(t, "connections left", s.connections.Load(), 0)
	})
}
