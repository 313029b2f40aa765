package reconcile

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/sandbox"
)

// commitOrdersEvery is how often a sandbox with orders looks for a quorum.
const commitOrdersEvery = time.Second

// GiveOrder returns once an order is on disk, and in force for requests and the network.
// It returns [catalog.ErrNoQuorum] for a sandbox that another node might run meanwhile.
func (r *Reconciler) GiveOrder(id string, order sandbox.Order) error {
	sb, err := r.cfg.Catalog.Sandbox(id)
	if err != nil {
		return err
	}
	if !r.owns(sb) || !sb.TakesOrders() {
		return catalog.ErrNoQuorum
	}
	w := r.worker(id)
	w.ordering.Lock()
	defer w.ordering.Unlock()
	if err := w.mark(string(order)); err != nil {
		return r.cfg.Capacity.Explain(err)
	}
	if err := durable.Sync(w.dir); err != nil {
		return err
	}
	w.setOrders(append(r.Orders(id), order))
	return nil
}

// Orders returns those of a sandbox that are yet to be committed.
func (r *Reconciler) Orders(id string) sandbox.Orders {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w := r.workers[id]; w != nil {
		return slices.Clone(w.orders)
	}
	return nil
}

// CommitOrders commits a sandbox's orders, if it has any. Any later change must wait for that.
func (r *Reconciler) CommitOrders(ctx context.Context, id string) error {
	r.mu.Lock()
	w := r.workers[id]
	r.mu.Unlock()
	if w == nil || len(r.Orders(id)) == 0 {
		return nil
	}
	w.ordering.Lock()
	defer w.ordering.Unlock()
	orders := r.Orders(id)
	if _, err := r.cfg.Catalog.ApplyToSandbox(ctx, id, orders); err != nil {
		return err
	}
	// A record that needed no change was only read, and may be stale.
	if err := r.cfg.Catalog.Sync(ctx); err != nil {
		return err
	}
	for _, order := range orders {
		if err := os.RemoveAll(w.path(string(order))); err != nil {
			return err
		}
	}
	w.setOrders(nil)
	return nil
}

// tryToCommitOrders returns how long to wait before the next step.
func (w *worker) tryToCommitOrders() time.Duration {
	if err := w.parent.CommitOrders(w.parent.ctx, w.id); err != nil {
		return commitOrdersEvery
	}
	return atOnce
}

func (w *worker) setOrders(orders sandbox.Orders) {
	slices.Sort(orders)
	var session Session
	w.locked(func() {
		w.orders = slices.Compact(orders)
		session = w.session
		w.wake()
	})
	if session != nil {
		session.Cut(len(orders) > 0)
	}
}

// loadOrders finds those that an earlier run of the node left.
func (w *worker) loadOrders() {
	for _, order := range []sandbox.Order{sandbox.OrderCutNetwork, sandbox.OrderHalt, sandbox.OrderShutDown} {
		if w.has(string(order)) {
			w.orders = append(w.orders, order)
		}
	}
}

// halt puts the guest's writes on disk if it cooperates, and stops its processors either way.
func (w *worker) halt() error {
	if err := w.mark(frozenMark); err != nil {
		return err
	}
	w.frozen = true
	ctx, cancel := context.WithTimeout(w.parent.ctx, answerWait)
	defer cancel()
	if err := w.agent.FreezeForDisk(ctx, shutdownWait); err != nil {
		w.log.Warn("sync the disk of a sandbox that is being halted", "error", err)
	}
	w.note("halted until the node has a quorum")
	return w.machine.Pause(w.parent.ctx)
}
