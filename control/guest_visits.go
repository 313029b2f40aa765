package control

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/sandbox"
)

// Visits tracks the requests that are inside this node's sandboxes, and ends them when the node loses a sandbox.
type Visits struct {
	catalog *catalog.Catalog
	fence   fence

	mu sync.Mutex
	// ends has, by sandbox, what ends each request that is inside it.
	ends map[string]map[*context.CancelCauseFunc]bool
}

// fence says whether this node's machine of a sandbox may have effects.
type fence interface {
	Holds(sandbox.Record) bool
}

// Begin returns a context that ends if this node's machine of a sandbox may no longer have effects.
func (v *Visits) Begin(ctx context.Context, id string) (_ context.Context, leave func()) {
	ctx, end := context.WithCancelCause(ctx)
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.ends[id] == nil {
		v.ends[id] = map[*context.CancelCauseFunc]bool{}
	}
	v.ends[id][&end] = true
	return ctx, func() {
		end(nil)
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(v.ends[id], &end)
		if len(v.ends[id]) == 0 {
			delete(v.ends, id)
		}
	}
}

func (v *Visits) reviewAll() {
	v.mu.Lock()
	ids := slices.Collect(maps.Keys(v.ends))
	v.mu.Unlock()
	for _, id := range ids {
		v.review(id)
	}
}

func (v *Visits) review(id string) {
	sb, err := v.catalog.Sandbox(id)
	if err != nil || v.fence.Holds(sb) {
		return
	}
	why := reconcile.ErrCutOff
	if sb.Node != v.catalog.Self() {
		why = reconcile.ErrMoved
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	for end := range v.ends[id] {
		(*end)(why)
	}
}

// reviewMoved ends the requests inside a sandbox that another node has come to own.
func (v *Visits) reviewMoved(change catalog.Change) {
	before, after, ok := catalog.Sides[sandbox.Record](change)
	if ok && after.Exists() && before.Node != after.Node {
		v.review(after.ID)
	}
}
