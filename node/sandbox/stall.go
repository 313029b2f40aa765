package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/wire"
)

// stallCommitWait keeps a node with no quorum from waiting for one just to report a stall.
const stallCommitWait = 5 * time.Second

// stalled returns why the sandbox's machine can't run for now, and what its owner can do.
// It is nil if the machine can, or there is none.
func (b *box) stalled() error {
	if b.machine == nil {
		return nil
	}
	stall, ok := errors.AsType[*wire.Stall](b.machine.Stalled())
	if !ok {
		return nil
	}
	remedy := "It keeps all that it holds, and goes on if the hypervisor does. Or shut it down (`warren stop --shut-down`) and start it"
	if errors.Is(stall, warren.ErrNoCapacity) {
		remedy = "It has lost nothing, and goes on by itself. Delete other sandboxes or snapshots, " +
			"or shut it down (`warren stop --shut-down`), start it and remove files"
	}
	return warren.Errorf(stall.Class, "%s%w. %s", catalog.StalledMessage, stall, remedy)
}

// finishing reports whether the record, or an order, calls for the machine to be shut down or saved.
func (b *box) finishing(sb catalog.Sandbox) bool {
	return resting(sb.Status) || b.epoch != sb.Epoch || stops(b.m.Orders(b.id))
}

// tendStall is the step of a sandbox whose machine is stalled, or whose record still says so.
// It keeps the machine unless its owner asks for a stop.
func (b *box) tendStall(sb catalog.Sandbox) (wait time.Duration, err error) {
	stall := b.stalled()
	switch {
	case stall == nil:
		// Nobody could use it meanwhile, so it hasn't been idle.
		b.locked(func() { b.lastUsed = time.Now() })
		return atOnce, b.reportStall(sb, "")
	case sb.Pausing && resting(sb.Status):
		// This fails at once, and says why.
		return atOnce, b.pause(sb)
	case b.finishing(sb):
		return atOnce, b.shutDown(sb)
	case sb.Status == warren.SandboxProvisioning:
		return atOnce, b.announce(sb)
	case sb.StatusMessage != stall.Error():
		return atOnce, b.reportStall(sb, stall.Error())
	case b.runNext(&b.jobs, sb):
		return atOnce, nil
	}
	return untilWoken, nil
}

// reportStall commits the status message of a stall, or "" at its end.
func (b *box) reportStall(seen catalog.Sandbox, message string) error {
	ctx, cancel := context.WithTimeout(b.m.ctx, stallCommitWait)
	defer cancel()
	_, err := b.m.cfg.Catalog.UpdateSandbox(ctx, b.id, func(sb *catalog.Sandbox) error {
		if unmoved(seen)(*sb) && (message != "" || sb.Stalled()) {
			sb.StatusMessage = message
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case message == "":
		b.note("running again")
	default:
		b.note("%s", message)
	}
	return nil
}

// isStall reports whether a request failed only because the machine can't run for now.
func isStall(err error) bool {
	_, ok := errors.AsType[*wire.Stall](err)
	return ok
}
