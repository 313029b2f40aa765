package dataplane

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/api/internal/transfer"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

// streamStdin copies the request's body to a command's stdin.
func (s *server) streamStdin(w http.ResponseWriter, r *http.Request, t Target) {
	body := s.pacedBody(w, r)
	if err := s.copyStdin(r, t.Guest, body); err != nil {
		body.Discard(s.waits.grace)
		refuse(w, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (s *server) copyStdin(r *http.Request, guest *client.Client, body *transfer.Body) error {
	query, err := parseQuery(r, "command_id", "close")
	if err != nil {
		return err
	}
	id := query.Get("command_id")
	if err := checkCommandID(id); err != nil {
		return err
	}
	thenClose, err := strconv.ParseBool(cmp.Or(query.Get("close"), "false"))
	if err != nil {
		return warren.Invalidf("close", "close must be true or false")
	}

	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	unread := time.AfterFunc(s.waits.stdin, func() {
		cancel(&failure{http.StatusConflict, typeNotRead,
			fmt.Sprintf("the command read no input for %v; part of this write may have reached it", s.waits.stdin)})
	})
	defer unread.Stop()
	err = guest.Input(ctx, id, readerFunc(func(p []byte) (int, error) {
		// Time spent waiting for the client isn't the command's.
		unread.Stop()
		defer unread.Reset(s.waits.stdin)
		return body.Read(p)
	}), thenClose)
	switch {
	case err == nil:
		return nil
	case body.Err() != nil:
		return cutShort(body.Err())
	}
	return explain(ctx, commandError, err).once()
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// streamKill kills a command, and answers once it has ended.
func (s *server) streamKill(w http.ResponseWriter, r *http.Request, t Target) {
	var req struct {
		CommandID string `json:"command_id"`
	}
	err := reply.Decode(w, r, &req)
	if err == nil {
		err = checkCommandID(req.CommandID)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	if t.shut() {
		errUnshared.write(w)
		return
	}
	f := s.kill(r.Context(), t.Guest, req.CommandID)
	if f == nil {
		f = s.awaitEnd(r.Context(), t.Guest, req.CommandID)
	}
	if f != nil {
		f.once().write(w)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (s *server) awaitEnd(ctx context.Context, guest *client.Client, id string) *failure {
	ctx, cancel := context.WithTimeoutCause(ctx, s.waits.grace, &failure{http.StatusConflict, "KillTimeout",
		fmt.Sprintf("the command was sent SIGKILL and hasn't ended after %v", s.waits.grace)})
	defer cancel()
	a, f := s.attach(ctx, guest, order{attach: wire.Attach{ID: id, Stdout: math.MaxInt64, Stderr: math.MaxInt64}})
	if f == nil {
		defer a.stop(nil)
		_, f = a.follow(func(client.Event) error { return nil })
	}
	// With no room to watch its end, the kill has still been delivered.
	if f != nil && (f.kind == typeTooMany || f.status == http.StatusNotFound || f.kind == typeTimeout || f.kind == typeCommandLost) {
		return nil
	}
	return f
}
