package dataplane

import (
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/api/internal/transfer"
	"github.com/warren-sandbox/warren/guest/client"
)

// resumeWindow is how long a broken stream has to resume before
// kill_on_disconnect takes its client for gone. The SDK documents the figure.
const resumeWindow = 30 * time.Second

// streamStart runs a command and answers with server-sent events.
func (s *server) streamStart(w http.ResponseWriter, r *http.Request, t Target) {
	var req struct {
		program
		lifetime
		StdinOpen bool `json:"stdin_open"`
	}
	if err := reply.Decode(w, r, &req); err != nil {
		refuse(w, err)
		return
	}
	exec, err := req.exec(t.Run, false)
	if err == nil {
		err = req.apply(&exec)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	exec.Raw, exec.CloseStdin = true, !req.StdinOpen
	if exec.KillOnDisconnect {
		exec.KillOnDisconnect = false
		if exec.IdleTimeout <= 0 || exec.IdleTimeout > resumeWindow {
			exec.IdleTimeout = resumeWindow
		}
	}
	s.stream(w, r, t, order{exec: &exec})
}

func (s *server) streamResume(w http.ResponseWriter, r *http.Request, t Target) {
	var req position
	if err := reply.Decode(w, r, &req); err != nil {
		refuse(w, err)
		return
	}
	attach, err := req.attach()
	if err != nil {
		refuse(w, err)
		return
	}
	s.stream(w, r, t, order{attach: attach})
}

// stream never sends ack_required: a client that reads slowly stalls the
// command through TCP, as it does on a WebSocket.
func (s *server) stream(w http.ResponseWriter, r *http.Request, t Target, o order) {
	if s.closing.Err() != nil {
		refuseWhileClosing(w)
		return
	}
	a, f := s.attach(r.Context(), t.Guest, o)
	if f != nil {
		if o.exec != nil {
			f = f.once()
		}
		f.write(w)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no")
	events := &eventWriter{w: s.paced(w), conn: http.NewResponseController(w)}
	_ = events.send("started", started{CommandID: a.ID, PID: a.PID})

	var tasks sync.WaitGroup
	tasks.Go(func() {
		for sleep(a.ctx, s.waits.beat) {
			if err := events.write(": alive\n\n"); err != nil {
				a.stop(err)
			}
		}
	})
	tasks.Go(func() {
		select {
		case <-a.ctx.Done():
		case <-s.closing.Done():
			a.stop(errClosing)
			// A write to a stalled client would hold up the shutdown.
			events.hurry()
		}
	})
	exit, f := a.follow(func(e client.Event) error {
		return events.send(streamName(e.Kind), output{Data: e.Data, Offset: e.Offset})
	})
	a.stop(nil)
	tasks.Wait()

	switch {
	case f == nil:
		for _, kind := range []client.EventKind{client.Stdout, client.Stderr} {
			_ = events.send("stream_end", map[string]any{"stream": streamName(kind), "offset": a.ends[kind]})
		}
		_ = events.send("exit", exited{ExitCode: exit.ExitCode, Cause: exit.Cause})
	case !f.lost():
		_ = events.send("error", failed{ErrorType: f.kind, Error: f.message})
	case s.closing.Err() != nil:
		_ = events.send("error", failed{ErrorType: "ServerShuttingDown", Error: errClosing.Error()})
	default:
		// A stream that ends with no last event is resumed.
	}
}

func refuseWhileClosing(w http.ResponseWriter) {
	w.Header().Set("Retry-After", "1")
	reply.Typed(w, http.StatusServiceUnavailable, "ServiceUnavailable", errClosing.Error()+"; try again")
}

// eventWriter sends whole events, from any goroutine.
type eventWriter struct {
	mu   sync.Mutex
	w    transfer.Writer
	conn *http.ResponseController
}

func (e *eventWriter) send(event string, data any) error {
	return e.write("event: %s\ndata: %s\n\n", event, marshal(data))
}

func (e *eventWriter) write(format string, args ...any) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if _, err := fmt.Fprintf(e.w, format, args...); err != nil {
		return err
	}
	return e.conn.Flush()
}

// hurry gives the write in progress, and each later one, a second.
func (e *eventWriter) hurry() {
	_ = e.conn.SetWriteDeadline(time.Now().Add(time.Second))
	e.mu.Lock()
	defer e.mu.Unlock()
	e.w.Stall = time.Second
}
