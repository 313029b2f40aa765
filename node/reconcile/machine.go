package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	// shutdownWait is how long a guest has to put its writes on disk.
	shutdownWait = 2 * time.Minute
	// destroyWait is how long a hypervisor has to end once it is killed.
	destroyWait = time.Minute
	// answerWait is how long a guest has to show that it is there.
	answerWait = 15 * time.Second
)

// attach makes a machine the sandbox's.
func (w *worker) attach(m machine.Machine, epoch uint64) {
	w.locked(func() {
		w.machine = m
		w.agent = client.New(m.Dial)
		w.epoch = epoch
		w.failure = nil
		w.lastUsed = time.Now()
	})
	m.OnStall(w.wake)
	w.connect()
}

// ended is nil, and so never ready, while there is no machine.
func (w *worker) ended() <-chan struct{} {
	if w.machine == nil {
		return nil
	}
	return w.machine.Done()
}

func (w *worker) hasEnded() bool {
	select {
	case <-w.ended():
		return true
	default:
		return false
	}
}

// shutDown lets the guest flush its disk, and then ends the machine.
func (w *worker) shutDown(sb sandbox.Record) error {
	w.thaw()
	ctx, cancel := w.while(func(now sandbox.Record) bool { return !now.Deleting() || now.Contents.WritesElsewhere() })
	defer cancel()
	if err := w.writeBack(ctx, sb, true); err != nil {
		return err
	}
	keepsWrites := sb.Persistent || sb.WritesVolumes()
	wait := shutdownWait
	if !keepsWrites {
		wait = answerWait
	}
	bounded, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	err := w.agent.Shutdown(bounded)
	if ctx.Err() != nil {
		// A delete takes over from here, or the node's next run does.
		return nil
	}
	if err == nil && sb.WritesVolumes() {
		// Without it they are only checked once more.
		_ = w.mark(cleanMark)
	}
	if err != nil && keepsWrites {
		why := fmt.Sprintf("the guest didn't shut down, so its last writes may be lost: %v", err)
		w.note("%s", why)
		if err := w.report(sb, sandbox.Warned{Message: why}); err != nil {
			w.log.Warn("record a forced stop", "error", err)
		}
	}
	w.note("stopped")
	return w.tearDown(sb)
}

// handleExit reports a machine that ended by itself, and clears it away.
func (w *worker) handleExit(sb sandbox.Record) error {
	why := "its machine ended: " + w.machine.Ending().Error()
	if err := w.report(sb, sandbox.MachineEnded{Why: why}); err != nil {
		return err
	}
	w.note("the machine ended by itself")
	return w.tearDown(sb)
}

// tearDown ends the machine, and leaves the disk as a sandbox at rest has it.
func (w *worker) tearDown(sb sandbox.Record) error {
	if err := w.destroy(); err != nil {
		return err
	}
	w.removeVolumes(sb, false)
	if !sb.Persistent {
		return os.RemoveAll(w.disk())
	}
	// Its uid will go to another machine.
	chownErr := os.Chown(w.disk(), os.Geteuid(), os.Getegid())
	syncErr := durable.Sync(w.disk())
	return errors.Join(chownErr, syncErr)
}

// destroy ends the machine, if there is one, and gives back the room that it held.
func (w *worker) destroy() error {
	if w.machine == nil {
		return nil
	}
	w.disconnect()
	if err := w.destroyMachine(w.machine); err != nil {
		return err
	}
	w.locked(func() {
		w.machine = nil
		w.agent = nil
		w.needsIdentity = false
		w.warming = false
		w.mounting = false
	})
	w.frozen = false
	w.readVersions = nil
	w.savedGenerations = wire.Generations{}
	w.refusedSince = time.Time{}
	w.unmark(frozenMark)
	w.cfg.Capacity.Release(w.id)
	return nil
}

// destroyMachine goes on even while the node closes.
func (w *worker) destroyMachine(m machine.Machine) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.parent.ctx), destroyWait)
	defer cancel()
	return m.Destroy(ctx)
}
