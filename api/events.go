package api

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/control/audit"
)

const (
	defaultEvents  = 100
	maxEvents      = 1000
	maxWaitSeconds = 60
	// fromOldest is the one cursor that a client can make up.
	fromOldest = "oldest"
)

func (s *server) listEvents(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	q, err := reply.Query(r, "sandbox", "interpreter", "type", "all", "cursor", "page_size", "wait_seconds")
	if err != nil {
		return err
	}
	all, allErr := boolean(q, "all")
	size, sizeErr := number(q, "page_size", 1, maxEvents, defaultEvents)
	wait, waitErr := number(q, "wait_seconds", 0, maxWaitSeconds, 0)
	if err := cmp.Or(allErr, sizeErr, waitErr); err != nil {
		return err
	}
	query := audit.Query{Sandbox: q.Get("sandbox"), Interpreter: q.Get("interpreter"), Type: q.Get("type"), Limit: int(size)}
	var cursor *audit.Cursor
	if text := q.Get("cursor"); text == fromOldest {
		cursor = &audit.Cursor{}
	} else if parsed, ok := audit.ParseCursor(text); ok {
		cursor = &parsed
	} else if text != "" {
		return reply.InQuery(warren.Invalidf("cursor", "cursor must be the next_cursor of an earlier reply, or %q", fromOldest))
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(wait)*time.Second)
	defer cancel()
	defer context.AfterFunc(s.Closing, cancel)()
	events, next, err := s.Control.Events.List(ctx, caller, all, query, cursor)
	return answer(w, http.StatusOK, map[string]any{
		"items":       append([]warren.Event{}, events...),
		"next_cursor": next.String(),
	}, reply.InQuery(err))
}
