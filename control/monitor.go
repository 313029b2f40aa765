package control

import (
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/approval"
	"github.com/warren-sandbox/warren/sandbox"
)

// Monitor supplies the figures for a node's metrics.
type Monitor struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	node    monitorNode

	readiness *Readiness
	views     *sandboxViews
	nodes     *Nodes
}

// monitorNode is what [Monitor] needs of this node.
type monitorNode interface {
	Replicated() (sent, received int64)
}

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
func (m *Monitor) Vitals() Vitals {
	self := m.catalog.Self()
	node := m.nodes.show(Caller{}, m.cluster.Candidate(self), nil)
	v := Vitals{Ready: m.readiness.Check() == nil, Quorum: m.cluster.Leased(), Capacity: node.Capacity}
	for _, a := range m.catalog.Approvals() {
		if a.Status == warren.ApprovalPending && !approval.Expired(a.Approval) {
			v.PendingApprovals++
		}
	}
	if !m.catalog.Clustered() {
		return v
	}
	for _, sb := range m.catalog.SandboxesOn(self) {
		if sb.Resting() && !m.views.show(sb).Replicated {
			v.SandboxesBehind++
		}
	}
	wanted := m.catalog.Replicas(false)
	behind := func(holders []string) bool {
		return slices.Contains(holders, self) && len(m.catalog.Present(holders)) < wanted
	}
	for _, s := range m.catalog.Snapshots() {
		// An image that can be pulled again is left to the caches.
		if s.Status == warren.SnapshotReady && !s.Throwaway && !s.Evictable && behind(s.Holders) {
			v.SnapshotsBehind++
		}
	}
	for _, i := range m.catalog.Interpreters() {
		if behind(i.Holders) {
			v.InterpretersBehind++
		}
	}
	return v
}

// WatchStarts calls one of two quick functions for each start that ends on this node, until stop.
func (m *Monitor) WatchStarts(ready func(took time.Duration), failed func()) (stop func()) {
	return m.catalog.Watch(func(change catalog.Change) {
		before, after, _ := catalog.Sides[sandbox.Record](change)
		switch {
		case after.Node != m.catalog.Self() || change.By == "":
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

// Replicated counts the bytes of copies that this node has sent and received.
func (m *Monitor) Replicated() (sent, received int64) { return m.node.Replicated() }

// Census counts this node's sandboxes by status.
func (m *Monitor) Census() map[warren.SandboxStatus]int {
	counts := map[warren.SandboxStatus]int{}
	for _, sb := range m.catalog.SandboxesOn(m.catalog.Self()) {
		counts[sandbox.Status(sb, sandbox.OwnerAnswers)]++
	}
	return counts
}
