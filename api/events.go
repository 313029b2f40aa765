package api

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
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
	q, err := reply.Query(r, "sandbox", "type", "all", "cursor", "page_size", "wait_seconds")
	if err != nil {
		return err
	}
	all, allErr := boolean(q, "all")
	size, sizeErr := number(q, "page_size", 1, maxEvents, defaultEvents)
	wait, waitErr := number(q, "wait_seconds", 0, maxWaitSeconds, 0)
	if err := cmp.Or(allErr, sizeErr, waitErr); err != nil {
		return err
	}
	query := audit.Query{Sandbox: q.Get("sandbox"), Type: q.Get("type"), Limit: int(size)}
	if cursor := q.Get("cursor"); cursor == fromOldest {
		query.After = new(int64)
	} else if after, err := strconv.ParseInt(cursor, 10, 64); err == nil {
		query.After = &after
	} else if cursor != "" {
		return reply.InQuery(warren.Invalidf("cursor", "cursor must be the next_cursor of an earlier reply, or %q", fromOldest))
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(wait)*time.Second)
	defer cancel()
	defer context.AfterFunc(s.Closing, cancel)()
	events, next, err := s.Control.Events(ctx, caller, all, query)
	return answer(w, http.StatusOK, map[string]any{"items": append([]warren.Event{}, events...), "next_cursor": strconv.FormatInt(next, 10)}, reply.InQuery(err))
}
