package control

import (
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/approval"
	"github.com/warren-sandbox/warren/sandbox"
)

// Vitals say how a node is doing. They name nothing of any user's, so they need no key.
type Vitals struct {
	Ready bool
	// Quorum goes by the node's lease, since a scrape can't wait for an election.
	Quorum   bool
	Capacity warren.NodeCapacity
	// PendingApprovals is the whole cluster's.
	PendingApprovals int
	// These count what the node holds that has too few copies.
	SandboxesBehind, SnapshotsBehind, InterpretersBehind int
}

// Vitals asks no other node.
func (c *Control) Vitals() Vitals {
	self := c.catalog.Self()
	node := c.showNode(Caller{}, c.cluster.Node(self), nil)
	v := Vitals{Ready: c.Ready() == nil, Quorum: c.cluster.Leased(), Capacity: node.Capacity}
	for _, a := range c.catalog.Approvals() {
		if a.Status == warren.ApprovalPending && !approval.Expired(a.Approval) {
			v.PendingApprovals++
		}
	}
	if !c.catalog.Clustered() {
		return v
	}
	for _, sb := range c.catalog.SandboxesOn(self) {
		if sb.Resting() && !c.view(sb).Replicated {
			v.SandboxesBehind++
		}
	}
	wanted := c.catalog.Replicas(false)
	behind := func(holders []string) bool {
		return slices.Contains(holders, self) && len(c.catalog.Present(holders)) < wanted
	}
	for _, s := range c.catalog.Snapshots() {
		// An image that can be pulled again is left to the caches.
		if s.Status == warren.SnapshotReady && !s.Throwaway && !s.Evictable && behind(s.Holders) {
			v.SnapshotsBehind++
		}
	}
	for _, i := range c.catalog.Interpreters() {
		if behind(i.Holders) {
			v.InterpretersBehind++
		}
	}
	return v
}

// WatchStarts calls one of two quick functions for each start that ends on this node, until stop.
func (c *Control) WatchStarts(ready func(took time.Duration), failed func()) (stop func()) {
	return c.catalog.Watch(func(change catalog.Change) {
		before, after, _ := catalog.Sides[sandbox.Record](change)
		switch {
		case after.Node != c.catalog.Self() || change.By == "":
		case before.ID == "" && after.Ready():
			// A fork or a warm clone runs before it has a record.
			ready(max(time.Since(after.CreatedAt), 0))
		case !before.Provisioning():
		case after.Ready():
			ready(max(time.Since(before.UpdatedAt), 0))
		case after.Phase == sandbox.Failed:
			failed()
		}
	})
}
