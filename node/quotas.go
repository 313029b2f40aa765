package node

import (
	"context"
	"time"

	"github.com/warren-sandbox/warren/cluster/catalog"
)

// keepQuotas has cached steps give way to what their owners need, and frees what nothing holds any more, until ctx ends.
func (n *Node) keepQuotas(ctx context.Context) {
	changed := make(chan struct{}, 1)
	unwatch := n.cfg.Catalog.Watch(func(catalog.Change) { signal(changed) })
	defer unwatch()
	tick := time.NewTicker(maintainEvery)
	defer tick.Stop()
	n.reviewQuotas(ctx)
	for {
		select {
		case <-changed:
			if n.steps.ChargesStale() {
				n.steps.Charge(ctx)
			}
		case <-tick.C:
			n.reviewQuotas(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (n *Node) reviewQuotas(ctx context.Context) {
	n.steps.Charge(ctx)
	if err := n.cfg.Catalog.DropStaleReservations(ctx); err != nil && ctx.Err() == nil {
		n.cfg.Log.Warn("free what is no longer held of users' quotas", "error", err)
	}
}
