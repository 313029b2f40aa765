package api

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// lingerTime bounds how long the rest of a body is read once its request has been answered.
	lingerTime = 30 * time.Second
	// lingerIdle is how long the client may send nothing meanwhile.
	lingerIdle = 5 * time.Second
	// lingerBriefly replaces lingerTime for a reply of unknown length, whose end is sent only afterwards.
	lingerBriefly = 2 * time.Second
)

// requestBody knows whether it has been read to its end. A handler can't close it.
type requestBody struct {
	source io.Reader
	ended  atomic.Bool
}

func (b *requestBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	// The HTTP server closes a body that it has itself read to the end.
	if errors.Is(err, io.EOF) || errors.Is(err, http.ErrBodyReadAfterClose) {
		b.ended.Store(true)
	}
	return n, err
}

func (*requestBody) Close() error { return nil }

// hijackWatcher knows whether a handler has taken the connection over.
type hijackWatcher struct {
	http.ResponseWriter
	hijacked bool
}

func (h *hijackWatcher) Unwrap() http.ResponseWriter { return h.ResponseWriter }

func (h *hijackWatcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	h.hijacked = true
	return http.NewResponseController(h.ResponseWriter).Hijack()
}

// linger sends the reply, and then reads and drops what the handler left of the request's body. Many clients read
// nothing until they have sent it all, and closing on unread bytes would reset the connection and lose the reply.
func (s *server) linger(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength == 0 {
			next.ServeHTTP(w, r)
			return
		}
		// The HTTP server goes by the type of its own request's body, so the handler gets a copy of the request.
		body := &requestBody{source: r.Body}
		copied := r.WithContext(r.Context())
		copied.Body = body
		watched := &hijackWatcher{ResponseWriter: w}
		next.ServeHTTP(watched, copied)
		if body.ended.Load() || watched.hijacked {
			return
		}

		conn := http.NewResponseController(w)
		limit := lingerTime
		if w.Header().Get("Content-Length") == "" {
			limit = lingerBriefly
		}
		// The HTTP server may itself read a short rest before it sends the reply.
		_ = conn.SetReadDeadline(time.Now().Add(limit))
		_ = conn.Flush()
		s.drain(conn, body, limit)
		if !body.ended.Load() {
			// What is left must not be read as the next request.
			closeAfterReply(w)
		}
		// A proxy's transport may still be reading it, which must be over before the handler returns.
		_ = r.Body.Close()
	})
}

// closeAfterReply works after the reply's headers have gone too. Overrunning a [http.MaxBytesReader] is the only way to ask for that.
func closeAfterReply(w http.ResponseWriter) {
	_, _ = io.ReadAll(http.MaxBytesReader(w, io.NopCloser(strings.NewReader(" ")), 0))
}

// drain reads until the body ends or stalls, the limit has passed, or the node is closing.
func (s *server) drain(conn *http.ResponseController, body io.Reader, limit time.Duration) {
	buffer := make([]byte, 32<<10)
	end := time.Now().Add(limit)
	for s.Closing.Err() == nil && time.Now().Before(end) {
		_ = conn.SetReadDeadline(time.Now().Add(min(lingerIdle, time.Until(end))))
		if _, err := body.Read(buffer); err != nil {
			return
		}
	}
	_ = conn.SetReadDeadline(time.Now())
}
