package node

import (
	"context"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
)

// subscribe has the node follow what other nodes do, until stop.
func (n *Node) subscribe() (stop func()) {
	c := n.cfg.Cluster
	c.Watch(func() { signal(n.clusterChanged) })
	unlease := c.WatchLease(func() { signal(n.clusterChanged) })
	unwatch := n.cfg.Catalog.Watch(func(change catalog.Change) {
		before, after, ok := catalog.Sides[catalog.Snapshot](change)
		if !ok || change.By == n.cfg.Catalog.Self() {
			return
		}
		if after.ID == "" || after.Blueprint != before.Blueprint || !slices.Equal(after.Tags, before.Tags) {
			signal(n.stale)
		}
	})
	return func() {
		unlease()
		unwatch()
	}
}

// followCluster has the sandboxes and the migrator look again at each change of the cluster or the lease, until ctx ends.
func (n *Node) followCluster(ctx context.Context) {
	for {
		n.Review()
		n.migrator.Wake()
		select {
		case <-n.clusterChanged:
		case <-ctx.Done():
			return
		}
	}
}

// Move migrates one of this node's sandboxes to another node.
func (n *Node) Move(ctx context.Context, id, to string) error { return n.migrator.Move(ctx, id, to) }

// Facts are the node's, less those of the operator's that it doesn't know.
func (n *Node) Facts() catalog.Facts {
	room := n.ledger.Report()
	hypervisor := n.host.Hypervisor()
	return catalog.Facts{
		VMM: hypervisor.Name, VMMVersion: hypervisor.Version, Offers: n.captures.Offers(), Older: n.olderReleases(),
		Host: n.ledger.Host, Most: warren.Shape{VCPUs: int(room.MaxVCPUs), MemBytes: room.MaxMemBytes},
	}
}

// Hints say what the node has free, and at hand.
func (n *Node) Hints() membership.Hints {
	h := membership.Hints{Capacity: n.ledger.Report(), Warm: map[string]int{}, BootsNoPacked: !n.bootsPacked}
	for _, id := range n.templates.Snapshots() {
		if id != "" {
			h.Cached = append(h.Cached, membership.Mark(id))
		}
	}
	slices.Sort(h.Cached)
	h.Cached = slices.Compact(h.Cached)
	for id, size := range n.pools.Sizes() {
		h.Warm[membership.Mark(id)] = size
	}
	return h
}

// Replicated counts the bytes of copies that the node has sent and received since it started.
func (n *Node) Replicated() (sent, received int64) { return n.replicas.Traffic() }
