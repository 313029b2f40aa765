package dataplane

import (
	"errors"
	"io"
	"net/http"
	"time"
)

// pacedWriter gives up on a client that stops reading, however long the whole
// response takes.
type pacedWriter struct {
	http.ResponseWriter
	stall time.Duration
}

func (s *server) paced(w http.ResponseWriter) pacedWriter { return pacedWriter{w, s.waits.stall} }

func (p pacedWriter) Write(b []byte) (int, error) {
	_ = http.NewResponseController(p.ResponseWriter).SetWriteDeadline(time.Now().Add(p.stall))
	return p.ResponseWriter.Write(b)
}

// pacedBody gives up on a client that stops sending. It remembers its error,
// which tells the client's fault from the guest's.
type pacedBody struct {
	body  io.Reader
	conn  *http.ResponseController
	stall time.Duration
	err   error
}

func (s *server) pacedBody(w http.ResponseWriter, r *http.Request) *pacedBody {
	return &pacedBody{body: r.Body, conn: http.NewResponseController(w), stall: s.waits.stall}
}

func (p *pacedBody) Read(b []byte) (n int, err error) {
	if p.err != nil {
		return 0, p.err
	}
	_ = p.conn.SetReadDeadline(time.Now().Add(p.stall))
	n, p.err = p.body.Read(b)
	if errors.Is(p.err, io.EOF) {
		// From here the server reads only to notice a disconnect.
		_ = p.conn.SetReadDeadline(time.Time{})
	}
	return n, p.err
}

func (p *pacedBody) broken() bool { return p.err != nil && !errors.Is(p.err, io.EOF) }

// discard reads what is left, for up to limit. A client that is still sending
// when the connection closes sees a reset, and never reads why it was refused.
func (p *pacedBody) discard(limit time.Duration) {
	if p.err == nil {
		_ = p.conn.SetReadDeadline(time.Now().Add(limit))
		_, _ = io.Copy(io.Discard, p.body)
	}
}
