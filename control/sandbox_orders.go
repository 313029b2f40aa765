package control

import (
	"context"
	"errors"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

// orders stops this node's sandboxes, or cuts their network, while there is no quorum to commit that.
type orders struct {
	catalog *catalog.Catalog
	node    orderNode

	auditor *auditor
}

// orderNode is what [orders] needs of this node.
type orderNode interface {
	GiveOrder(id string, order sandbox.Order) error
	Orders(id string) sandbox.Orders
	CommitOrders(ctx context.Context, id string) error
}

func (o *orders) lacksQuorum(ctx context.Context) bool {
	return errors.Is(o.catalog.Sync(ctx), catalog.ErrNoQuorum)
}

// give is how a node without a quorum stops one of its sandboxes, or cuts its network.
func (o *orders) give(caller Caller, sb sandbox.Record, order sandbox.Order) error {
	if err := o.node.GiveOrder(sb.ID, order); err != nil {
		return err
	}
	what := "stopped"
	if order == sandbox.OrderCutNetwork {
		what = "cut off from the network"
	}
	o.auditor.record(caller, warren.Event{
		Type:        "sandbox.warning",
		User:        sb.CreatedBy,
		SandboxID:   sb.ID,
		SandboxName: sb.Name,
		Message:     "it was " + what + " while its node had no quorum",
	})
	return nil
}

// commit keeps an earlier order from undoing a later change. Only a node in a cluster has any.
func (o *orders) commit(ctx context.Context, id string) error {
	if !o.catalog.Clustered() {
		return nil
	}
	return o.node.CommitOrders(ctx, id)
}

// applyTo shows a sandbox as it is on this node, where that is ahead of the catalog.
func (o *orders) applyTo(sb sandbox.Record) sandbox.Record {
	if sb.Node == o.catalog.Self() && o.catalog.Clustered() {
		// Orders are never refused.
		sb, _ = sandbox.Apply(sb, o.node.Orders(sb.ID), time.Now().UTC())
	}
	return sb
}
