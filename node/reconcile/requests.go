package reconcile

import (
	"context"

	"github.com/warren-sandbox/warren/sandbox"
)

// Start asks for a sandbox to run. See [sandbox.Start].
func (r *Reconciler) Start(ctx context.Context, id string, start sandbox.Start) error {
	if err := r.postponeIdle(ctx, id); err != nil {
		return err
	}
	_, err := r.Request(ctx, id, func(sb sandbox.Record) (sandbox.Event, error) {
		return start, r.admitStart(sb, start)
	})
	return err
}

// admitStart refuses a start that the node has no room or no time for.
func (r *Reconciler) admitStart(sb sandbox.Record, start sandbox.Start) error {
	if sb.Resting() && !sb.Migrating() && r.shuttingDown.Load() {
		return errClosing
	}
	if !start.NeedsMachine(sb) {
		return nil
	}
	if err := r.cfg.Catalog.Room(); err != nil {
		return err
	}
	return r.cfg.Capacity.Room(sb.ID, sb.Shape)
}

// Stop asks for a sandbox to be shut down or paused. See [sandbox.Stop]. [Reconciler.Stopped] gives the outcome.
func (r *Reconciler) Stop(ctx context.Context, id string, dropMemory bool) error {
	_, err := r.RequestEvent(ctx, id, sandbox.Stop{DropMemory: dropMemory})
	return err
}

// Pause asks for a sandbox to be saved and its machine ended. It first waits for
// one that is starting. [Reconciler.Stopped] gives the outcome.
func (r *Reconciler) Pause(ctx context.Context, id string) error {
	return r.requestOnceStarted(ctx, id, sandbox.Pause{})
}

func (r *Reconciler) requestOnceStarted(ctx context.Context, id string, event sandbox.Event) error {
	for {
		sb, err := r.RequestEvent(ctx, id, event)
		if err != nil || !sb.Provisioning() {
			return err
		}
		if _, err := r.Wait(ctx, id); err != nil {
			return err
		}
	}
}

// Delete asks for a sandbox to be removed, with its disk, whichever node owns it.
func (r *Reconciler) Delete(ctx context.Context, id string) error {
	_, err := r.cfg.Catalog.ApplyToSandbox(ctx, id, sandbox.Delete{})
	return err
}

// Request commits the event that decide picks for one of this node's sandboxes, after any orders that it has.
// It returns [ErrMoved] if another node owns the sandbox.
func (r *Reconciler) Request(ctx context.Context, id string, decide func(sandbox.Record) (sandbox.Event, error)) (sandbox.Record, error) {
	if err := r.CommitOrders(ctx, id); err != nil {
		return sandbox.Record{}, err
	}
	return r.cfg.Catalog.ChangeSandbox(ctx, id, func(sb sandbox.Record) (sandbox.Event, error) {
		if !r.owns(sb) {
			return nil, ErrMoved
		}
		return decide(sb)
	})
}

// RequestEvent is [Reconciler.Request] with an event that doesn't depend on the record.
func (r *Reconciler) RequestEvent(ctx context.Context, id string, event sandbox.Event) (sandbox.Record, error) {
	return r.Request(ctx, id, func(sandbox.Record) (sandbox.Event, error) { return event, nil })
}
