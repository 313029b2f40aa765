package reconcile

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

// This file has the pause that a host's shutdown makes without a quorum, and that the node's next start commits.

const (
	// beginWait is how long a worker has to begin such a pause. One that waits for a commit never does.
	beginWait  = 30 * time.Second
	checkEvery = 100 * time.Millisecond
)

// saveWithoutQuorum returns once the machine's memory is on disk, whether by a pause that is under way or by a new one.
func (w *worker) saveWithoutQuorum(ctx context.Context) error {
	failed := make(chan error, 1)
	w.locked(func() {
		w.captures = append(w.captures, func(sb sandbox.Record) { failed <- w.saveAndHold(ctx, sb) })
		w.wake()
	})
	deadline := time.Now().Add(beginWait)
	for !w.has(savedDir) {
		if w.saving.Load() {
			deadline = time.Now().Add(beginWait)
		}
		if time.Now().After(deadline) {
			return errors.New("the node has no quorum, and the sandbox waits for a commit")
		}
		select {
		case err := <-failed:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(checkEvery):
		}
	}
	return nil
}

// saveAndHold saves a running machine, and keeps it from running again until the node has closed.
func (w *worker) saveAndHold(ctx context.Context, sb sandbox.Record) error {
	if w.machine == nil {
		return nil
	}
	if _, err := w.saveMachine(ctx, sb); err != nil {
		undoErr := w.undoSave()
		return errors.Join(err, undoErr)
	}
	w.note("paused, which the node's next start will commit")
	<-w.parent.ctx.Done()
	return nil
}

// commitSavedMemory commits a pause whose capture was finished, and whose machine has ended since. It returns the new record.
func (w *worker) commitSavedMemory(ctx context.Context, sb sandbox.Record) (sandbox.Record, error) {
	digest := capture.DigestIn(w.saved())
	wanted := w.parent.owns(sb) && (sb.Ready() || sb.State == sandbox.StatePausing) && !w.orders.Stop()
	if digest == "" || !wanted || w.machine != nil || w.cfg.RestoredFromBackup || !w.savedHasOwnDisk() {
		return sb, nil
	}
	ctx = catalog.WaitForOutcome(ctx)
	if _, err := w.cfg.Catalog.ApplyToSandbox(ctx, w.id, sandbox.Suspend{}); err != nil {
		return sb, err
	}
	return w.cfg.Catalog.ApplyToSandbox(ctx, w.id, sandbox.MemorySaved{Digest: digest})
}

// savedHasOwnDisk tells a pause's capture, which takes the disk itself, from one that a resume has cloned and gone past.
func (w *worker) savedHasOwnDisk() bool {
	own, err := os.Stat(w.disk())
	if err != nil {
		return false
	}
	saved, err := os.Stat(filepath.Join(w.saved(), vmm.DiskFile))
	return err == nil && os.SameFile(own, saved)
}
