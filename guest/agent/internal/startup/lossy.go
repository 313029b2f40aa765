package startup

import (
	"fmt"
	"io"
	"sync"
)

// maxBacklog bounds the output that waits for the console.
const maxBacklog = 256 << 10

// lossyWriter never makes its caller wait. A console is a serial port, which must not set a server's pace.
// If too much is waiting, it drops the oldest and says so.
type lossyWriter struct {
	to io.Writer

	mu      sync.Mutex
	backlog []byte
	dropped int
	// flushing says that a goroutine is emptying the backlog.
	flushing bool
}

func (w *lossyWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.backlog = append(w.backlog, p...)
	excess := max(len(w.backlog)-maxBacklog, 0)
	w.dropped += excess
	w.backlog = w.backlog[excess:]
	if !w.flushing {
		w.flushing = true
		go w.flush()
	}
	return len(p), nil
}

func (w *lossyWriter) flush() {
	for {
		data, dropped := w.take()
		if len(data) == 0 {
			return
		}
		if dropped > 0 {
			_, _ = fmt.Fprintf(w.to, "\nwarren: %d bytes are left out, because they came faster than the console takes them\n", dropped)
		}
		_, _ = w.to.Write(data)
	}
}

// take empties the backlog. If that was empty, it ends the flush.
func (w *lossyWriter) take() (data []byte, dropped int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	data, dropped = w.backlog, w.dropped
	w.backlog = nil
	w.dropped = 0
	w.flushing = len(data) > 0
	return data, dropped
}
