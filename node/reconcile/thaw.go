package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/sandbox"
)

// errStillPaused means that the hypervisor didn't start the machine's processors, so the guest can't thaw by itself.
var errStillPaused = errors.New("the machine is still paused")

// resumePatience is how long a hypervisor is asked again to start a machine's processors.
const resumePatience = time.Minute

// freeze stops the guest's processes and syncs its disks, until [worker.thaw] or for as long as it is told to wait for that.
func (w *worker) freeze(ctx context.Context, thawAfter time.Duration) error {
	if err := w.mark(frozenMark); err != nil {
		return w.cfg.Capacity.Explain(err)
	}
	w.frozen = true
	ctx, cancel := context.WithTimeout(ctx, shutdownWait)
	defer cancel()
	return w.agent.FreezeForDisk(ctx, thawAfter)
}

// thaw lets a machine carry on after a capture, with the right time and with
// entropy that the capture doesn't hold. If it can't, the next step tries again.
func (w *worker) thaw() {
	if !w.frozen {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.parent.ctx), answerWait)
	defer cancel()
	if err := w.thawAs(ctx, wire.Identity{}); err != nil {
		w.log.Warn("thaw the sandbox", "error", err)
	}
}

func (w *worker) thawAs(ctx context.Context, id wire.Identity) error {
	if err := w.machine.Resume(ctx); err != nil {
		return fmt.Errorf("%w: %w", errStillPaused, err)
	}
	w.refusedSince = time.Time{}
	if err := w.cfg.Booter.Identify(ctx, w.machine, id); err != nil {
		return err
	}
	w.unmark(frozenMark)
	w.frozen = false
	w.locked(func() { w.needsIdentity = false })
	return nil
}

// thawStep thaws a machine that was resumed, adopted, or too slow for [worker.thaw].
func (w *worker) thawStep(sb sandbox.Record) error {
	ctx, cancel := w.while(func(now sandbox.Record) bool { return !now.Deleting() && now.Epoch == sb.Epoch })
	defer cancel()
	var err error
	if w.needsIdentity {
		err = w.thawResumed(ctx, sb)
	} else {
		err = w.thawAs(ctx, wire.Identity{})
	}
	// A resumed machine has the only copy of its memory, so a pause waits for it to run.
	keepsMemory := !sb.Ends(w.epoch, nil) || w.needsIdentity && sb.State == sandbox.StatePausing
	switch {
	case err == nil || ctx.Err() != nil || w.hasEnded() || isStall(err):
		return nil
	case errors.Is(err, errStillPaused) && keepsMemory && w.mayAskAgain():
		// It has lost nothing, so a later step tries again.
		return err
	case !w.needsIdentity:
		// It has its own entropy, and thaws by itself if it ever runs again.
		w.frozen = false
		w.log.Warn("thaw the sandbox", "error", err)
		return nil
	}
	w.locked(func() { w.failure = err })
	tearDownErr := w.tearDown(sb)
	reportErr := w.report(sb, sandbox.ThawFailed{Why: err.Error()})
	return errors.Join(tearDownErr, reportErr)
}

// mayAskAgain notes that the hypervisor has refused to run the machine, and reports whether that began only lately.
func (w *worker) mayAskAgain() bool {
	if w.refusedSince.IsZero() {
		w.refusedSince = time.Now()
	}
	return time.Since(w.refusedSince) < resumePatience
}

// thawResumed thaws a guest that has just come from saved memory.
func (w *worker) thawResumed(ctx context.Context, sb sandbox.Record) error {
	id := w.identity(sb)
	id.HangUp = true
	// With failover, the same saved memory can run more than once, and then its generators must differ.
	id.Resumed = !sb.HasFailover()
	err := w.thawAs(ctx, id)
	if _, refused := errors.AsType[*wire.Error](err); !refused || id.Resumed {
		return err
	}
	// Its saved memory is gone, so a clone hook that fails must not end it. Its generators were reseeded before the hooks ran.
	w.note("resuming without its clone hooks: %v", err)
	id.Resumed = true
	return w.thawAs(ctx, id)
}
