package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/sandbox"
)

// Wait returns a sandbox once it is in the state that was last asked for. If that
// is failed the error says why, and if it is deleted it is [warren.ErrNotFound].
func (r *Reconciler) Wait(ctx context.Context, id string) (sandbox.Record, error) {
	return r.await(ctx, id, func(*worker) {})
}

// await is [Reconciler.Wait]. It calls ifServing, under the lock, if the sandbox settles as ready.
func (r *Reconciler) await(ctx context.Context, id string, ifServing func(*worker)) (sandbox.Record, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		sb, err := r.cfg.Catalog.Sandbox(id)
		if err != nil {
			return sb, err
		}
		if !r.owns(sb) {
			return sb, ErrMoved
		}
		w := r.workerLocked(id)
		settled, err := w.outcome(sb)
		if settled && err == nil && sb.Ready() {
			ifServing(w)
		}
		if settled {
			return sb, err
		}
		stepped := w.stepped
		r.mu.Unlock()
		select {
		case <-stepped:
		case <-r.ctx.Done():
		case <-ctx.Done():
		}
		r.mu.Lock()
		if ctx.Err() != nil {
			return sb, context.Cause(ctx)
		}
	}
}

// outcome reports whether the sandbox has come as far as it will, and if that is not as asked, why. The caller holds the lock.
func (w *worker) outcome(sb sandbox.Record) (settled bool, err error) {
	quiet := w.machine == nil && !w.busy
	switch {
	case w.parent.ctx.Err() != nil:
		return true, errClosing
	case sb.Migrating(), sb.Deleting():
		return false, nil
	case sb.Provisioning():
		if quiet && w.parent.shuttingDown.Load() {
			return true, errClosing
		}
		return false, nil
	case sb.Ready():
		if stall := w.stalled(); stall != nil {
			return true, stall
		}
		return w.serving(sb), nil
	case sb.Phase == sandbox.Failed:
		return true, cmp.Or(w.failure, warren.Errorf(warren.ErrBootFailed, "%s", sb.Message))
	}
	return quiet, nil
}

// serving reports whether users may get into the sandbox's machine.
func (w *worker) serving(sb sandbox.Record) bool {
	closed := w.goingIdle || w.needsIdentity || w.warming || w.mounting || w.orders.Stop()
	return w.machine != nil && w.epoch == sb.Epoch && !closed && !w.hasEnded()
}

// ErrWoken matches the error for a pause that another request called off.
var ErrWoken = errors.New("a request woke the sandbox")

type wokenError struct{ name string }

func (e wokenError) Error() string {
	return fmt.Sprintf("a request woke sandbox %q before it was paused", e.name)
}

func (wokenError) Is(target error) bool { return target == ErrWoken }

// Stopped waits for a stop or a pause of the machine of that epoch, and says why it didn't happen if it didn't.
func (r *Reconciler) Stopped(ctx context.Context, id string, epoch uint64) (sandbox.Record, error) {
	var failure error
	sb, err := r.await(ctx, id, func(w *worker) { failure = w.failure })
	switch {
	case sb.Epoch > epoch || sb.Phase == sandbox.Failed:
		// It has been started again since, or had failed before.
		return sb, nil
	case err != nil || !sb.Ready():
		return sb, err
	}
	return sb, cmp.Or(failure, warren.Errorf(warren.ErrConflict, "%w", wokenError{sb.Name}))
}

// AwaitPortable returns a sandbox that is at rest once it can be handed to another node, or says why it can't.
func (r *Reconciler) AwaitPortable(ctx context.Context, id string) (sandbox.Record, error) {
	var failure, replicaFailure error
	sb, err := r.cfg.Catalog.AwaitSandbox(ctx, id, func(sb sandbox.Record) bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		w := r.workerLocked(id)
		failure = w.failure
		replicaFailure = w.replicaFailure
		if !sb.Resting() || !r.owns(sb) {
			return true
		}
		return w.machine == nil && (sb.Portable() || replicaFailure != nil && !w.busy)
	})
	switch {
	case err != nil || sb.Resting() && sb.Portable():
		return sb, err
	case sb.Resting() && replicaFailure != nil:
		return sb, fmt.Errorf("no copy of it can be made: %w", replicaFailure)
	}
	status := sandbox.Status(sb, sandbox.OwnerAnswers)
	return sb, cmp.Or(failure, warren.Errorf(warren.ErrConflict, "sandbox %q is %s; try again", sb.Name, status))
}

// wakeTries allows for a sandbox that goes idle, or is stopped, between its waking and its use.
const wakeTries = 3

// Use wakes a sandbox, and keeps it from going idle until release.
func (r *Reconciler) Use(ctx context.Context, id string) (agent *client.Client, release func(), err error) {
	return r.UseIf(ctx, id, func(sandbox.Record) error { return nil })
}

// UseIf is [Reconciler.Use] that wakes the sandbox only if mayWake returns nil for its record.
func (r *Reconciler) UseIf(
	ctx context.Context, id string, mayWake func(sandbox.Record) error,
) (agent *client.Client, release func(), err error) {
	for range wakeTries {
		if err := r.wakeForUse(ctx, id, mayWake); err != nil {
			return nil, nil, err
		}
		_, err := r.await(ctx, id, func(w *worker) {
			w.users++
			agent = w.agent
			release = w.leave
		})
		if err != nil || agent != nil {
			return agent, release, err
		}
	}
	return nil, nil, warren.Errorf(warren.ErrUnavailable, "the sandbox was stopped each time that it was woken")
}

func (w *worker) leave() {
	w.locked(func() {
		w.users--
		w.lastUsed = time.Now()
	})
}

func (r *Reconciler) wakeForUse(ctx context.Context, id string, mayWake func(sandbox.Record) error) error {
	sb, err := r.cfg.Catalog.Sandbox(id)
	switch {
	case err != nil:
		return err
	case sb.HasFailover() && !r.cfg.Leased():
		return ErrCutOff
	case sb.Ready() && !r.Orders(id).Stop():
		return nil
	}
	_, err = r.Request(ctx, id, func(sb sandbox.Record) (sandbox.Event, error) {
		if err := mayWake(sb); err != nil {
			return nil, err
		}
		// A sandbox that refuses to be woken says so before the node says that it is full.
		if _, err := sandbox.Apply(sb, sandbox.Wake{}, time.Now()); err != nil {
			return nil, err
		}
		return sandbox.Wake{}, r.admitStart(sb, sandbox.Start{})
	})
	return err
}
