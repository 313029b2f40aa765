package egress

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/warren-sandbox/warren/proxy/egress/mask"
)

// watchedWriter masks every head that is written, those of informational answers too.
type watchedWriter struct {
	http.ResponseWriter
	secrets mask.Secrets
	// taken says that the connection has left HTTP.
	taken bool
	// unread says that some of the request's body is still to come.
	unread atomic.Bool
}

// endWatcher is a reader that calls ended at the end of its input.
type endWatcher struct {
	io.Reader
	ended func()
}

func (e endWatcher) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if err == io.EOF {
		e.ended()
	}
	return n, err
}

func (w *watchedWriter) WriteHeader(status int) {
	h := w.Header()
	w.secrets.Header(h)
	// Or the library would guess one.
	if _, typed := h["Content-Type"]; !typed {
		h["Content-Type"] = nil
	}
	// The rest may never be read, and must not be taken for another request.
	if status >= http.StatusOK && w.unread.Load() {
		h.Set("Connection", "close")
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *watchedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	w.taken = err == nil
	if w.taken && buffered.Reader.Buffered() > 0 {
		// The reverse proxy would drop what the guest has sent ahead.
		ahead, _ := buffered.Peek(buffered.Reader.Buffered())
		conn = &stream{Conn: conn, ahead: ahead}
	}
	return conn, buffered, err
}

func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
