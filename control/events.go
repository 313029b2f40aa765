package control

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/control/audit"
)

// eventTypes has what can happen to each subject.
var eventTypes = map[string]string{
	"connection":  "opened closed refused failed",
	"credential":  "injected",
	"approval":    "requested approved denied used deleted",
	"sandbox":     "created provisioning ready stopped failed unreachable deleting paused restored moved failed_over updated shared urls_revoked network_changed warning stop_requested pause_requested delete_requested deleted",
	"interpreter": "created moved warning delete_requested deleted",
	"evaluation":  "done failed",
	"call":        "made outcome_unknown",
	"snapshot":    "building ready failed deleted",
	"secret":      "set deleted",
	"key":         "created revoked",
	"quota":       "set deleted",
	"node":        "joined lost returned cordoned uncordoned draining removed token_created",
	"catalog":     "backed_up",
	"events":      "lost",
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

// Events reads the caller's events, or everyone's, from every node that answers. It returns the
// cursor for those that follow, and if there are none waits for one until ctx ends.
func (c *Control) Events(ctx context.Context, caller Caller, allUsers bool, q audit.Query, cursor *audit.Cursor) ([]warren.Event, audit.Cursor, error) {
	if err := cmp.Or(checkAllUsers(caller, allUsers), checkEventType(q.Type)); err != nil {
		return nil, audit.Cursor{}, err
	}
	if q.User = caller.User; allUsers {
		q.User = ""
	}
	if !c.catalog.Clustered() {
		c.catalog.FlushJournal()
		events, next := c.gate.Events.Read(ctx, cursor.For(c.catalog.Self(), q))
		return events, audit.Cursor{Base: next}, nil
	}
	for {
		events, next := audit.Merge(c.askForEvents(context.WithoutCancel(ctx), q, cursor, false), cursor, q.Limit)
		if cursor = &next; len(events) > 0 || ctx.Err() != nil {
			return events, next, nil
		}
		c.askForEvents(ctx, q, cursor, true)
	}
}

const (
	callEvents = "events/1"
	// eventsWait is how long a node has to answer. It also bounds each wait, so that nodes that come back are asked.
	eventsWait = 5 * time.Second
)

type eventsRequest struct {
	Query audit.Query `json:"query"`
	Wait  bool        `json:"wait"`
}

func (c *Control) eventsHere(ctx context.Context, r eventsRequest) (p audit.Page, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !r.Wait {
		cancel()
	}
	c.catalog.FlushJournal()
	c.gate.Events.Mark()
	p.Events, p.Next = c.gate.Events.Read(ctx, r.Query)
	return p, nil
}

// askForEvents has nil for a node that didn't answer. With wait it only returns once any has an event.
func (c *Control) askForEvents(ctx context.Context, q audit.Query, cursor *audit.Cursor, wait bool) map[string]*audit.Page {
	ctx, cancel := context.WithTimeout(ctx, eventsWait)
	defer cancel()
	var (
		mu    sync.Mutex
		asks  sync.WaitGroup
		pages = map[string]*audit.Page{}
	)
	for _, n := range c.cluster.Nodes() {
		if n.Removed {
			continue
		}
		asks.Go(func() {
			r, page, err := eventsRequest{cursor.For(n.Name, q), wait}, audit.Page{}, warren.ErrUnavailable
			if n.Name == c.catalog.Self() {
				page, err = c.eventsHere(ctx, r)
			} else if n.Answers {
				page, err = peer.Call[audit.Page](ctx, c.cluster.Calls, n.Name, callEvents, r)
			}
			mu.Lock()
			defer mu.Unlock()
			if pages[n.Name] = &page; err != nil {
				pages[n.Name] = nil
			} else if wait && len(page.Events) > 0 {
				cancel()
			}
		})
	}
	asks.Wait()
	return pages
}
