package reconcile

import (
	"fmt"
	"slices"
	"time"

	"github.com/warren-sandbox/warren/sandbox"
)

// reconcile takes one step from what is there towards what the record wants, and says how long to wait before the next.
func (w *worker) reconcile() (wait time.Duration, err error) {
	// The zero record stands for one that is gone.
	sb, _ := w.cfg.Catalog.Sandbox(w.id)
	untilTimeout := untilWoken
	if at, due := sb.TimesOutAt(); due {
		untilTimeout = time.Until(at)
	}
	untilReplica := w.untilReplica(sb)
	observed := w.observe(sb)
	observed.ReplicaDue = untilReplica <= 0
	observed.TimedOut = untilTimeout <= 0

	// A create holds room for a machine from before its commit, and a move from before its hand-over.
	expectsMachine := sb.Migrating() || sb.Provisioning() && w.parent.owns(sb)
	if w.machine != nil {
		w.machine.SetFinishing(sb.Ends(w.epoch, observed.Orders))
	} else if !expectsMachine {
		w.cfg.Capacity.Release(w.id)
	}

	switch action := sandbox.Next(sb, observed); action {
	case sandbox.Wait:
		return untilTimeout, nil
	case sandbox.WatchForIdleness:
		wait, err = w.pauseIfIdle(sb)
		return min(wait, untilReplica, untilTimeout), err
	case sandbox.WatchForExpiry:
		wait, err = w.deleteIfExpired(sb)
		return min(wait, untilReplica, untilTimeout), err
	case sandbox.CommitOrders:
		return w.tryToCommitOrders(), nil
	default:
		return atOnce, w.act(action, sb)
	}
}

// observe gathers what [sandbox.Next] needs to know.
func (w *worker) observe(sb sandbox.Record) sandbox.Observed {
	_, hasCheckpoint := w.cfg.Catalog.Checkpoint(sb)
	observed := sandbox.Observed{
		Node:         w.cfg.Catalog.Self(),
		Disk:         !w.lacksDisk(),
		SavedMemory:  w.has(savedDir),
		Checkpoint:   hasCheckpoint,
		ShuttingDown: w.parent.shuttingDown.Load(),
	}
	w.locked(func() {
		observed.Orders = slices.Clone(w.orders)
		observed.RestoreWaits = len(w.restores) > 0
		observed.CaptureWaits = len(w.captures) > 0
	})
	if w.machine != nil {
		stall := w.stalled()
		observed.Machine = &sandbox.Machine{
			Epoch:         w.epoch,
			Ended:         w.hasEnded(),
			Frozen:        w.frozen,
			Stalled:       stall != nil,
			StallReported: stall != nil && stall.Error() == w.reportedStall,
			Warming:       w.warming,
			Mounting:      w.mounting,
		}
	}
	return observed
}

// act takes an action after which the next follows at once.
func (w *worker) act(action sandbox.Action, sb sandbox.Record) error {
	switch action {
	case sandbox.StartMachine:
		return w.start(sb)
	case sandbox.ThawMachine:
		return w.thawStep(sb)
	case sandbox.AwaitStartCommand:
		return w.awaitStartCommand(sb)
	case sandbox.AwaitMounts:
		return w.awaitMounts(sb)
	case sandbox.SaveMachine:
		return w.pause(sb)
	case sandbox.HaltMachine:
		return w.halt()
	case sandbox.ShutDownMachine:
		return w.shutDown(sb)
	case sandbox.TearDownMachine:
		return w.tearDown(sb)
	case sandbox.DestroyMachine:
		return w.destroy()

	case sandbox.FetchFiles:
		return w.fetchFiles(sb)
	case sandbox.MakeReplica:
		w.makeReplica(sb)
		return nil
	case sandbox.DropSavedMemory:
		return w.dropSavedMemory(sb)
	case sandbox.SaveVolumes:
		return w.saveVolumes(sb)
	case sandbox.RemoveSandbox:
		return w.remove()
	case sandbox.RemoveOrphan:
		return w.removeOrphan()

	case sandbox.RunRestore:
		w.runJob(&w.restores, sb)
		return nil
	case sandbox.RunCapture:
		w.runJob(&w.captures, sb)
		return nil

	case sandbox.ReportStarted:
		return w.reportStarted(sb)
	case sandbox.ReportTimeout:
		return w.report(sb, sandbox.TimedOut{At: sb.Timeout.At})
	case sandbox.ReportExit:
		return w.handleExit(sb)
	case sandbox.ReportMachineMissing:
		return w.report(sb, sandbox.MachineEnded{Why: "its machine ended while the node was down"})
	case sandbox.ReportPauseInterrupted:
		return w.report(sb, sandbox.PauseInterrupted{})
	case sandbox.ReportStall:
		return w.reportStall(sb)
	case sandbox.ReportStallEnded:
		return w.reportStallEnded(sb)
	case sandbox.ReportFilesMissing:
		return w.report(sb, sandbox.FilesMissing{})
	case sandbox.ReportReplicasStale:
		return w.report(sb, sandbox.ReplicasStale{})
	case sandbox.ReportDiskLost:
		return w.goBackToCheckpoint(sb)
	}
	return fmt.Errorf("the worker doesn't know how to %s", action)
}
