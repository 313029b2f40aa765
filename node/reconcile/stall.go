package reconcile

import (
	"context"
	"errors"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/sandbox"
)

// stallCommitWait keeps a node with no quorum from waiting for one just to report a stall.
const stallCommitWait = 5 * time.Second

// stalled returns why the sandbox's machine can't run for now, and what its user can do.
// It is nil if the machine can, or there is none.
func (w *worker) stalled() error {
	if w.machine == nil {
		return nil
	}
	stall, ok := errors.AsType[*wire.Stall](w.machine.Stalled())
	if !ok {
		return nil
	}
	remedy := "It keeps all that it holds, and goes on if the hypervisor does. Or shut it down (`warren stop --shut-down`) and start it"
	if errors.Is(stall, warren.ErrNoCapacity) {
		remedy = "It has lost nothing, and goes on by itself. Delete other sandboxes or snapshots, " +
			"or shut it down (`warren stop --shut-down`), start it and remove files"
	}
	return warren.Errorf(stall.Class, "it can't run for now: %w. %s", stall, remedy)
}

func (w *worker) reportStall(sb sandbox.Record) error {
	stall := w.stalled()
	if stall == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(w.parent.ctx, stallCommitWait)
	defer cancel()
	if err := w.reportWithin(ctx, sb, sandbox.MachineStalled{Why: stall.Error()}); err != nil {
		return err
	}
	w.reportedStall = stall.Error()
	w.note("%v", stall)
	return nil
}

func (w *worker) reportStallEnded(sb sandbox.Record) error {
	// Nobody could use it meanwhile, so it hasn't been idle.
	w.locked(func() { w.lastUsed = time.Now() })
	ctx, cancel := context.WithTimeout(w.parent.ctx, stallCommitWait)
	defer cancel()
	if err := w.reportWithin(ctx, sb, sandbox.StallEnded{}); err != nil {
		return err
	}
	w.note("running again")
	return nil
}

// isStall reports whether a request failed only because the machine can't run for now.
func isStall(err error) bool {
	_, ok := errors.AsType[*wire.Stall](err)
	return ok
}
