package client

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/warren-sandbox/warren"
)

// OldestEvent is the cursor before every event that the node still has.
const OldestEvent = "oldest"

// EventQuery picks events. The zero value gets the caller's last hundred.
type EventQuery struct {
	// Sandbox is an ID, or the name that a sandbox had at the time.
	Sandbox string
	// Type is a whole type like "connection.refused", or its subject.
	Type string
	// AllUsers gets every user's. It needs an admin key.
	AllUsers bool
	// Cursor is what an earlier call returned, or [OldestEvent]. Without one, the newest events come.
	Cursor string
	// Limit is up to 1000.
	Limit int
	// Wait, of up to a minute, is how long to wait if there are none.
	Wait time.Duration
	// Interpreter is an ID or a name.
	Interpreter string
}

// Events returns audit events, the oldest first, and the cursor for those that follow.
func (c *Client) Events(ctx context.Context, query EventQuery) (_ []warren.Event, cursor string, _ error) {
	q := Filter{AllUsers: query.AllUsers}.query()
	setIf(q, "sandbox", query.Sandbox)
	setIf(q, "interpreter", query.Interpreter)
	setIf(q, "type", query.Type)
	setIf(q, "cursor", query.Cursor)
	q.Set("wait_seconds", strconv.FormatInt(seconds(query.Wait), 10))
	if query.Limit != 0 {
		q.Set("page_size", strconv.Itoa(query.Limit))
	}
	page, err := call[struct {
		Items []warren.Event `json:"items"`
		Next  string         `json:"next_cursor"`
	}](ctx, c, http.MethodGet, "/v1/events?"+q.Encode(), nil)
	return page.Items, page.Next, err
}
