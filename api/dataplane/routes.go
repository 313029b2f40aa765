// Package dataplane serves a sandbox's command and file routes: exec over HTTP,
// WebSocket and server-sent events, upload, download, glob, grep and tunnels. It
// keeps no state between requests: commands and their output live in the guest.
//
// It is implementation, and no part of Warren's Go API.
package dataplane

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/api/internal/transfer"
	"github.com/warren-sandbox/warren/guest/client"
)

// Target is a sandbox that is awake, and stays so until Release is called.
type Target struct {
	Guest *client.Client
	// Run is the sandbox's, under each command's own.
	Run     warren.RunConfig
	Release func()
	// Allowed, if set, reports whether the caller may still be inside. The request's context ends soon after it may not.
	Allowed func() bool
	// File is what a link leads to.
	File File
}

// shut reports whether the caller's access has been taken back since the request began.
func (t Target) shut() bool { return t.Allowed != nil && !t.Allowed() }

// Open authorizes the caller for the sandbox that r names, and wakes it.
type Open func(r *http.Request) (Target, error)

// Routes returns the handlers, keyed by method and by path below a sandbox's
// dataplane URL. When closing is done, streams tell their clients to reconnect.
//
//nolint:revive // closing is a lifetime, not this call's context.
func Routes(open Open, closing context.Context, log *slog.Logger) map[string]http.Handler {
	return (&server{open: open, closing: closing, log: log, waits: defaultWaits()}).routes()
}

// Downloads returns the handler of download links. open also says which file.
func Downloads(open Open, closing context.Context, log *slog.Logger) http.Handler { //nolint:revive // As for Routes.
	s := &server{open: open, closing: closing, log: log, waits: defaultWaits()}
	return s.awake(func(w http.ResponseWriter, r *http.Request, t Target) { s.serveFile(w, r, t, t.File) })
}

type server struct {
	open    Open
	closing context.Context
	log     *slog.Logger
	waits   waits
}

// waits bounds each wait on a guest or a client.
type waits struct {
	// beat separates pings, heartbeats and checks that the guest is there.
	beat time.Duration
	// answer is how long a guest or a client has to do something that is quick.
	answer time.Duration
	// stall is how long a client may leave a transfer or its output standing.
	stall time.Duration
	// stdin is how long a command may leave waiting input unread.
	stdin time.Duration
	// grace is how long a guest has to report a timeout or a kill. It is under
	// the 10 s that the SDKs allow for either.
	grace time.Duration
}

func defaultWaits() waits {
	return waits{
		beat:   5 * time.Second,
		answer: time.Minute,
		stall:  5 * time.Minute,
		stdin:  30 * time.Second,
		grace:  8 * time.Second,
	}
}

func (s *server) routes() map[string]http.Handler {
	return map[string]http.Handler{
		"POST /execute":               s.awake(s.execute),
		"GET /execute/ws":             s.awake(s.socket),
		"POST /execute/stream/start":  s.awake(s.streamStart),
		"POST /execute/stream/resume": s.awake(s.streamResume),
		"POST /execute/stream/stdin":  s.awake(s.streamStdin),
		"POST /execute/stream/kill":   s.awake(s.streamKill),
		"POST /upload":                s.awake(s.upload),
		"GET /download":               s.awake(s.download),
		"GET /tunnel":                 http.HandlerFunc(s.tunnel),
		"POST /glob":                  s.awake(s.glob),
		"POST /grep":                  s.awake(s.grep),
		"POST /code":                  s.awake(s.runCode),
	}
}

// awake runs serve while the sandbox is awake, and ends the request's context
// if the guest stops answering. It opens before anything is parsed, so that a
// stranger learns nothing from how a request is refused.
func (s *server) awake(serve func(http.ResponseWriter, *http.Request, Target)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t, err := s.open(r)
		if err != nil {
			reply.Error(w, err)
			return
		}
		t.Release = sync.OnceFunc(t.Release)
		defer t.Release()

		ctx, cancel := context.WithCancelCause(r.Context())
		var watcher sync.WaitGroup
		defer watcher.Wait()
		defer cancel(nil)
		watcher.Go(func() {
			if err := t.Guest.AwaitSilence(ctx, s.waits.beat, s.waits.answer); err != nil {
				s.log.WarnContext(ctx, "guest stopped answering", "sandbox", r.PathValue("id"), "error", err)
				cancel(errGuestSilent)
			}
		})
		serve(w, r.WithContext(ctx), t)
	})
}

func (s *server) paced(w http.ResponseWriter) transfer.Writer {
	return transfer.NewWriter(w, s.waits.stall)
}

func (s *server) pacedBody(w http.ResponseWriter, r *http.Request) *transfer.Body {
	return transfer.NewBody(w, r, s.waits.stall)
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
