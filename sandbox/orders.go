package sandbox

import (
	"slices"
	"time"
)

// Order is a change that a node without a quorum makes to one of its running sandboxes at once,
// and commits when it can. Until then it is an empty file of that name in the sandbox's directory.
type Order string

const (
	// OrderShutDown shuts the sandbox down.
	OrderShutDown Order = "order-shut-down"
	// OrderHalt stops its processors, and pauses it once there is a quorum.
	OrderHalt Order = "order-halt"
	// OrderCutNetwork denies it every host.
	OrderCutNetwork Order = "order-cut-network"
)

// Orders are those of one sandbox that are yet to be committed. As an [Event] they commit themselves.
type Orders []Order

// Has reports whether the order is among them.
func (o Orders) Has(order Order) bool { return slices.Contains(o, order) }

// Stop reports whether they take the sandbox out of service.
func (o Orders) Stop() bool { return o.Has(OrderShutDown) || o.Has(OrderHalt) }

func (o Orders) apply(r *Record, now time.Time) error {
	if o.Has(OrderCutNetwork) {
		r.denyEveryHost()
	}
	const why = "it was stopped while its node had no quorum"
	switch {
	case !r.Ready():
	case o.Has(OrderShutDown):
		r.comeToRest(AtRest, ByRequest, why, now)
	case o.Has(OrderHalt):
		r.beginPause(ByRequest, why, now)
	}
	return nil
}

// TakesOrders reports whether a sandbox can be given orders. One that another node might run meanwhile can't.
func (r Record) TakesOrders() bool { return r.Ready() && !r.HasFailover() }
