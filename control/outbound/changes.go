package outbound

import (
	"cmp"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

// catalogChanged hears of every commit, on Raft's goroutine, and puts it in force for the node's machines.
func (ep *EgressPolicy) catalogChanged(change catalog.Change) {
	if _, after, ok := catalog.Sides[sandbox.Record](change); ok {
		if m := ep.guest(after.ID); m != nil {
			m.refresh()
		}
	}
	if before, after, ok := catalog.Sides[catalog.Approval](change); ok {
		id := cmp.Or(after.SandboxID, before.SandboxID)
		ep.Queue.Changed(id)
		if m := ep.guest(id); m != nil && (before.Scope == warren.Always || after.Scope == warren.Always) {
			ep.background(m.session.Review)
		}
	}
}
