// Package transfer moves bytes between a client and a guest, either of which may stall.
//
// It is implementation, and no part of Warren's Go API.
package transfer

import (
	"errors"
	"io"
	"net/http"
	"time"
)

// Writer gives up on a client that stops reading, however long the whole
// response takes.
type Writer struct {
	http.ResponseWriter
	Stall time.Duration
}

// NewWriter returns a Writer that allows each write that long.
func NewWriter(w http.ResponseWriter, stall time.Duration) Writer { return Writer{w, stall} }

// Unwrap is for [http.ResponseController].
func (p Writer) Unwrap() http.ResponseWriter { return p.ResponseWriter }

// Flush is for libraries that look for an [http.Flusher].
func (p Writer) Flush() { _ = http.NewResponseController(p.ResponseWriter).Flush() }

func (p Writer) Write(b []byte) (int, error) {
	_ = http.NewResponseController(p.ResponseWriter).SetWriteDeadline(time.Now().Add(p.Stall))
	return p.ResponseWriter.Write(b)
}

// ReadFrom copies in larger pieces than [io.Copy] does, which spares a guest many wake-ups.
func (p Writer) ReadFrom(r io.Reader) (int64, error) {
	size := int64(copyBytes)
	if limited, ok := r.(*io.LimitedReader); ok {
		size = min(size, max(limited.N, 1))
	}
	return io.CopyBuffer(struct{ io.Writer }{p}, r, make([]byte, size))
}

const copyBytes = 256 << 10

// Body gives up on a client that stops sending. It remembers its error,
// which tells the client's fault from the guest's.
type Body struct {
	body  io.Reader
	conn  *http.ResponseController
	stall time.Duration
	err   error
}

// NewBody returns a Body that allows each read that long.
func NewBody(w http.ResponseWriter, r *http.Request, stall time.Duration) *Body {
	return &Body{body: r.Body, conn: http.NewResponseController(w), stall: stall}
}

func (p *Body) Read(b []byte) (n int, err error) {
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

// Err is nil unless the body was cut short.
func (p *Body) Err() error {
	if errors.Is(p.err, io.EOF) {
		return nil
	}
	return p.err
}

// Discard reads what is left, for up to limit. A client that is still sending
// when the connection closes sees a reset, and never reads why it was refused.
func (p *Body) Discard(limit time.Duration) {
	if p.err == nil {
		_ = p.conn.SetReadDeadline(time.Now().Add(limit))
		_, _ = io.Copy(io.Discard, p.body)
	}
}
