package reconcile

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

// adopt takes over what an earlier run of the node left of the sandbox, and clears away what that had only begun.
func (w *worker) adopt(ctx context.Context) error {
	entries, err := os.ReadDir(w.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// The zero record stands for one that is gone.
	sb, _ := w.cfg.Catalog.Sandbox(w.id)
	if sb.Exists() {
		w.unmark(pendingMark)
	}
	w.loadOrders()
	if err := w.allowForOldCatalog(ctx, sb); err != nil {
		return err
	}
	for _, entry := range entries {
		if number, ok := strings.CutPrefix(entry.Name(), machinePrefix); ok {
			epoch, _ := strconv.ParseUint(number, 10, 64)
			if err := w.adoptMachine(ctx, sb, w.path(entry.Name()), epoch); err != nil {
				return err
			}
		}
	}
	if err := w.removeTrials(entries); err != nil {
		return err
	}
	sb, err = w.commitSavedMemory(ctx, sb)
	if err != nil {
		return err
	}
	return w.clearUnrecordedPause(sb)
}

// allowForOldCatalog notes what a catalog that may be older than the sandbox's files can't be trusted for.
func (w *worker) allowForOldCatalog(ctx context.Context, sb sandbox.Record) error {
	w.orphaned = !w.parent.owns(sb) && (!w.cfg.CatalogIsCurrent || w.has(orphanMark))
	if w.orphaned {
		_ = w.mark(orphanMark)
		return nil
	}
	if !w.cfg.RestoredFromBackup || !w.has(vmm.DiskFile) {
		return nil
	}
	_, err := w.cfg.Catalog.ApplyToSandbox(ctx, w.id, sandbox.FoundAfterBackup{SavedMemory: w.has(savedDir)})
	return err
}

// adoptMachine takes over the machine in dir, if it still runs and has been handed to a user.
func (w *worker) adoptMachine(ctx context.Context, sb sandbox.Record, dir string, epoch uint64) error {
	m, err := w.cfg.Booter.Adopt(ctx, dir, consoleIn(w.dir))
	if err != nil || m == nil {
		return err
	}
	neverReported := sb.State == sandbox.StateStarting && epoch == sb.Epoch
	if neverReported || w.isTrial(epoch) {
		// It may not have its own identity yet.
		return m.Destroy(ctx)
	}
	w.attach(m, epoch)
	// It may have been resumed, and never thawed.
	w.frozen = w.has(frozenMark)
	w.needsIdentity = w.frozen
	w.mounting = sb.Mounts != nil && sb.Ready()
	w.cfg.Capacity.Hold(w.id, m.Shape())
	w.log.Info("adopted the sandbox's machine", "pid", m.PID())
	return nil
}

// clearUnrecordedPause deals with saved memory that the record doesn't name.
func (w *worker) clearUnrecordedPause(sb sandbox.Record) error {
	if !w.parent.owns(sb) || sb.Paused() {
		return nil
	}
	if !w.cfg.RestoredFromBackup || !w.has(savedDir) {
		// A pause was cut short before its commit, or a resume after it.
		return w.removeSaved()
	}
	aside := filepath.Join(w.cfg.QuarantineDir, w.id+"-paused")
	w.log.Warn("the restored catalog doesn't know that this sandbox was paused, so it keeps only its disk, and its memory was set aside",
		"dir", aside)
	return capture.Install(w.saved(), aside)
}
