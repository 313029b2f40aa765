package control

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/audit"
)

// eventTypes has what can happen to each subject.
var eventTypes = map[string]string{
	"connection": "opened closed refused failed",
	"credential": "injected",
	"approval":   "requested approved denied used deleted",
	"sandbox": "created provisioning ready stopped failed unreachable deleting paused restored moved failed_over updated shared " +
		"urls_revoked network_changed timed_out warning stop_requested pause_requested delete_requested deleted",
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

// Events reads the audit logs of all nodes as one.
type Events struct {
	catalog  *catalog.Catalog
	cluster  *cluster.Cluster
	auditLog *audit.Log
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

// List reads the caller's events, or everyone's, from every node that answers. It returns the
// cursor for those that follow, and if there are none waits for one until ctx ends.
func (es *Events) List(
	ctx context.Context, caller Caller, allUsers bool, q audit.Query, cursor *audit.Cursor,
) ([]warren.Event, audit.Cursor, error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return nil, audit.Cursor{}, err
	}
	if err := checkEventType(q.Type); err != nil {
		return nil, audit.Cursor{}, err
	}
	q.User = caller.User
	if allUsers {
		q.User = ""
	}
	if !es.catalog.Clustered() {
		es.catalog.FlushJournal()
		events, next := es.auditLog.Read(ctx, cursor.For(es.catalog.Self(), q))
		return events, audit.Cursor{Base: next}, nil
	}
	for {
		events, next := audit.Merge(es.askForEvents(context.WithoutCancel(ctx), q, cursor, false), cursor, q.Limit)
		cursor = &next
		if len(events) > 0 || ctx.Err() != nil {
			return events, next, nil
		}
		es.askForEvents(ctx, q, cursor, true)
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

func (es *Events) eventsHere(ctx context.Context, r eventsRequest) (p audit.Page, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !r.Wait {
		cancel()
	}
	es.catalog.FlushJournal()
	es.auditLog.Mark()
	p.Events, p.Next = es.auditLog.Read(ctx, r.Query)
	return p, nil
}

// askForEvents has nil for a node that didn't answer. With wait it only returns once any has an event.
func (es *Events) askForEvents(ctx context.Context, q audit.Query, cursor *audit.Cursor, wait bool) map[string]*audit.Page {
	ctx, cancel := context.WithTimeout(ctx, eventsWait)
	defer cancel()
	var nodes []string
	for _, n := range es.cluster.Candidates() {
		if !n.Removed {
			nodes = append(nodes, n.Name)
		}
	}
	return fanOut(nodes, func(node string) (audit.Page, error) {
		if !es.cluster.Candidate(node).Answers {
			return audit.Page{}, warren.ErrUnavailable
		}
		page, err := callNode(ctx, es.cluster, node, callEvents, eventsRequest{cursor.For(node, q), wait}, es.eventsHere)
		if err == nil && wait && len(page.Events) > 0 {
			cancel()
		}
		return page, err
	})
}
