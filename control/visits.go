package control

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/warren-sandbox/warren/node/reconcile"
)

// visits has, by sandbox, what ends each request that is inside it.
type visits struct {
	mu   sync.Mutex
	ends map[string]map[*context.CancelCauseFunc]bool
}

// Visit returns a context that ends if this node's machine of a sandbox may no longer have effects.
func (c *Control) Visit(ctx context.Context, id string) (_ context.Context, leave func()) {
	ctx, end := context.WithCancelCause(ctx)
	v := &c.visits
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.ends == nil {
		v.ends = map[string]map[*context.CancelCauseFunc]bool{}
	}
	if v.ends[id] == nil {
		v.ends[id] = map[*context.CancelCauseFunc]bool{}
	}
	v.ends[id][&end] = true
	return ctx, func() {
		end(nil)
		v.mu.Lock()
		defer v.mu.Unlock()
		if delete(v.ends[id], &end); len(v.ends[id]) == 0 {
			delete(v.ends, id)
		}
	}
}

func (c *Control) reviewVisits() {
	c.visits.mu.Lock()
	ids := slices.Collect(maps.Keys(c.visits.ends))
	c.visits.mu.Unlock()
	for _, id := range ids {
		c.reviewVisitsTo(id)
	}
}

func (c *Control) reviewVisitsTo(id string) {
	sb, err := c.catalog.Sandbox(id)
	if err != nil || c.gate.Holds(sb) {
		return
	}
	why := reconcile.ErrCutOff
	if sb.Node != c.catalog.Self() {
		why = reconcile.ErrMoved
	}
	c.visits.mu.Lock()
	defer c.visits.mu.Unlock()
	for end := range c.visits.ends[id] {
		(*end)(why)
	}
}
