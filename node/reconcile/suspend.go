package reconcile

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	// suspendWait leaves time to sync the rest before systemd gives up on the node.
	suspendWait = 15 * time.Minute
	// lastReplicaWait bounds the wait for other nodes to hold the sandboxes that have failover.
	lastReplicaWait = 2 * time.Minute
)

// Suspend pauses every running sandbox, for its next owner to resume.
// One that can't be paused has its guest's writes put on disk, and runs on. No machine starts afterwards.
func (r *Reconciler) Suspend(ctx context.Context) {
	r.shuttingDown.Store(true)
	ctx, stop := context.WithTimeout(ctx, suspendWait)
	defer stop()
	leased, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		for r.cfg.Leased() && leased.Err() == nil {
			_ = vmm.Sleep(leased, time.Second)
		}
		giveUp(errors.New("the node has no quorum"))
	}()
	r.inParallel(func(_ sandbox.Record, w *worker) {
		err := w.suspend(leased)
		noQuorum := leased.Err() != nil || errors.Is(err, catalog.ErrNoQuorum) || errors.Is(err, catalog.ErrInDoubt)
		if err != nil && noQuorum && r.cfg.Catalog.PeekSandbox(w.id).HasProcesses() {
			err = w.saveWithoutQuorum(ctx)
		}
		if err != nil {
			flushErr := w.flush(leased)
			w.log.Warn("the sandbox wasn't paused, so a restart of the host leaves it only its disk", "error", errors.Join(err, flushErr))
		}
	})

	brief, cancel := context.WithTimeout(leased, lastReplicaWait)
	defer cancel()
	r.inParallel(func(sb sandbox.Record, w *worker) {
		if sb.HasFailover() && r.cfg.Catalog.Clustered() {
			w.awaitLastReplica(brief)
		}
	})
}

func (w *worker) suspend(ctx context.Context) error {
	// A start, a stop or a pause that is under way gets to end.
	if err := w.awaitQuiet(ctx); err != nil {
		return err
	}
	sb := w.cfg.Catalog.PeekSandbox(w.id)
	if !sb.Ready() {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := w.parent.requestOnceStarted(ctx, w.id, sandbox.Suspend{}); err != nil {
		return err
	}
	_, err := w.parent.Stopped(ctx, w.id, sb.Epoch)
	return err
}

// awaitQuiet returns once the worker has no step to take at once.
func (w *worker) awaitQuiet(ctx context.Context) error {
	for {
		w.parent.mu.Lock()
		busy, stepped := w.busy, w.stepped
		w.parent.mu.Unlock()
		if !busy {
			return nil
		}
		select {
		case <-stepped:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitLastReplica keeps a sandbox from going back to an older checkpoint once its node is lost.
func (w *worker) awaitLastReplica(ctx context.Context) {
	_, err := w.cfg.Catalog.AwaitSandbox(ctx, w.id, func(sb sandbox.Record) bool {
		checkpoint, _ := w.cfg.Catalog.Checkpoint(sb)
		return checkpoint.UpToDate || !sb.Suspended() && !sb.Migrating()
	})
	if err != nil {
		w.log.Warn("no other node has the paused sandbox, so a failover takes it back to its checkpoint", "error", err)
	}
}

// flush has a running guest put its writes on disk.
func (w *worker) flush(ctx context.Context) error {
	var agent *client.Client
	w.locked(func() { agent = w.agent })
	if agent == nil || w.has(frozenMark) {
		// One that is frozen has been synced.
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownWait)
	defer cancel()
	freezeErr := agent.FreezeForDisk(ctx, answerWait)
	thawErr := agent.Thaw(ctx)
	if err := errors.Join(freezeErr, thawErr); err != nil {
		return fmt.Errorf("sync its disk: %w", err)
	}
	return nil
}

// resumeSuspended resumes what [Reconciler.Suspend] paused.
func (r *Reconciler) resumeSuspended() {
	r.inParallel(func(sb sandbox.Record, w *worker) {
		if !sb.Suspended() {
			return
		}
		if asked := w.resumeIfSuspended(); asked {
			_, _ = r.Wait(r.ctx, sb.ID)
		}
	})
}

// resumeIfSuspended reports whether it has asked for the sandbox to run.
func (w *worker) resumeIfSuspended() (asked bool) {
	r := w.parent
	var hasMachine bool
	w.locked(func() { hasMachine = w.machine != nil })
	ctx := catalog.WaitForOutcome(r.ctx)
	_, err := r.Request(ctx, w.id, func(sb sandbox.Record) (sandbox.Event, error) {
		// One whose machine ended in mid-pause stays stopped, and the next step says what it lost.
		asked = sb.Suspended() && (hasMachine || sb.Phase != sandbox.Pausing)
		if !asked {
			return nil, nil
		}
		return sandbox.Start{}, r.admitStart(sb, sandbox.Start{})
	})
	if err != nil && !errors.Is(err, errClosing) && r.ctx.Err() == nil {
		w.log.Warn("resume a sandbox that was paused when its node ended; its next request tries again", "error", err)
		_, _ = r.RequestEvent(ctx, w.id, sandbox.ResumeRefused{Why: err.Error()})
	}
	return asked && err == nil
}

// inParallel visits the node's sandboxes, a few at a time.
func (r *Reconciler) inParallel(visit func(sandbox.Record, *worker)) {
	var visits errgroup.Group
	visits.SetLimit(2 * runtime.NumCPU())
	for _, sb := range r.owned() {
		w := r.worker(sb.ID)
		visits.Go(func() error {
			visit(sb, w)
			return nil
		})
	}
	_ = visits.Wait()
}
