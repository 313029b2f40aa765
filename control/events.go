package control

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control/audit"
)

// eventTypes has what can happen to each subject.
var eventTypes = map[string]string{
	"connection": "opened closed refused failed",
	"credential": "injected",
	"approval":   "requested approved denied used deleted",
	"sandbox":    "created provisioning ready stopped failed deleting paused restored updated shared network_changed warning delete_requested deleted",
	"snapshot":   "building ready failed deleted",
	"secret":     "set deleted",
	"key":        "created revoked",
	"quota":      "set deleted",
	"events":     "lost",
}

// checkEventType keeps a misspelt type from looking as if nothing had happened.
func checkEventType(text string) error {
	subject, what, whole := strings.Cut(text, ".")
	switch known := strings.Fields(eventTypes[subject]); {
	case text != "" && len(known) == 0:
		return warren.Invalidf("type", "type must begin with one of %s", strings.Join(slices.Sorted(maps.Keys(eventTypes)), ", "))
	case whole && !slices.Contains(known, what):
		return warren.Invalidf("type", "type must be %s, alone or with a dot and one of %s", subject, strings.Join(known, ", "))
	}
	return nil
}

func (c *Control) record(caller Caller, e warren.Event) {
	e.Actor = caller.User
	c.gate.Events.Record(e)
}

// Events is [audit.Log.Read] of the caller's events, or everyone's.
func (c *Control) Events(ctx context.Context, caller Caller, allUsers bool, q audit.Query) (_ []warren.Event, next int64, _ error) {
	if err := cmp.Or(checkAllUsers(caller, allUsers), checkEventType(q.Type)); err != nil {
		return nil, 0, err
	}
	if q.User = caller.User; allUsers {
		q.User = ""
	}
	events, next := c.gate.Events.Read(ctx, q)
	return events, next, nil
}
