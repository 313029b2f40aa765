package api

import (
	"bufio"
	"net"
	"net/http"
	"sync/atomic"
)

// hijackWatcher remembers the connection that a handler takes over for a WebSocket.
type hijackWatcher struct {
	http.ResponseWriter
	conn atomic.Pointer[net.Conn]
}

func (h *hijackWatcher) Unwrap() http.ResponseWriter { return h.ResponseWriter }

func (h *hijackWatcher) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err == nil {
		h.conn.Store(&conn)
	}
	return conn, buffered, err
}

// hijacked is nil while the HTTP server has the connection.
func (h *hijackWatcher) hijacked() net.Conn {
	if conn := h.conn.Load(); conn != nil {
		return *conn
	}
	return nil
}
