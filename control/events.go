package control

import (
	"context"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control/audit"
)

func (c *Control) record(caller Caller, e warren.Event) {
	e.Actor = caller.User
	c.gate.Events.Record(e)
}

// Events is [audit.Log.Read] of the caller's events, or everyone's.
func (c *Control) Events(ctx context.Context, caller Caller, allUsers bool, q audit.Query) (_ []warren.Event, next int64, _ error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return nil, 0, err
	}
	if q.User = caller.User; allUsers {
		q.User = ""
	}
	events, next := c.gate.Events.Read(ctx, q)
	return events, next, nil
}
