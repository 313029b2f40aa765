package reconcile

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/sandbox"
)

// resume starts a clone of the saved machine, frozen, and commits that the sandbox is ready.
// Only then may it thaw, so that what is saved is never behind what has run.
func (w *worker) resume(ctx context.Context, sb sandbox.Record) (machine.Machine, error) {
	saved, err := w.loadSaved(ctx, sb, true)
	if err != nil {
		return nil, err
	}
	w.note("resuming")
	if err := w.mark(frozenMark); err != nil {
		return nil, err
	}
	m, err := w.cloneCapture(ctx, sb, saved, w.cfg.Booter.UpFrozen)
	if err != nil {
		w.undoResume(ctx, saved)
		return nil, err
	}
	w.cfg.Booter.Faults.Pass("resumed")

	err = w.report(sb, sandbox.Started{})
	now := w.cfg.Catalog.PeekSandbox(w.id)
	switch {
	case errors.Is(err, catalog.ErrInDoubt):
		// The node is stopping, and its next start thaws the machine or resumes the sandbox again.
	case now.Epoch != sb.Epoch || now.Paused():
		destroyErr := w.destroyMachine(m)
		w.undoResume(ctx, saved)
		return nil, errors.Join(cmp.Or(err, context.Canceled), destroyErr)
	default:
		saved.Remove()
	}
	w.cfg.Booter.Faults.Pass("running")
	w.frozen = true
	w.locked(func() { w.needsIdentity = true })
	return m, nil
}

// undoResume frees the clone of the disk that a resume made, if the sandbox is still paused.
func (w *worker) undoResume(ctx context.Context, saved *capture.Capture) {
	if !w.cfg.Catalog.PeekSandbox(w.id).Paused() {
		return
	}
	link := w.path("disk.saved")
	if err := cowfs.Link(ctx, saved.Disk(), link); err != nil {
		return
	}
	_ = os.Rename(link, w.disk())
	// A rename leaves both names if they are of one file.
	_ = os.RemoveAll(link)
}

// loadSaved opens a paused sandbox's capture. If that is damaged, it tries another node's replica.
func (w *worker) loadSaved(ctx context.Context, sb sandbox.Record, memory bool) (*capture.Capture, error) {
	c, err := w.cfg.Captures.Load(ctx, w.saved(), sb.Contents.Memory, memory)
	_, elsewhere := w.cfg.Catalog.Checkpoint(sb)
	if errors.Is(err, capture.ErrDamaged) && sb.InSync() && elsewhere {
		if fetchErr := w.unpackReplica(ctx, sb); fetchErr == nil {
			c, err = w.cfg.Captures.Load(ctx, w.saved(), sb.Contents.Memory, memory)
		}
	}
	if err == nil || ctx.Err() != nil {
		return c, err
	}
	return nil, warren.Errorf(warren.ErrConflict, "paused sandbox %q %w; %s", sb.Name, err, w.remedyForSaved(ctx, sb))
}

// remedyForSaved says what the user of a sandbox that can't be resumed can do.
func (w *worker) remedyForSaved(ctx context.Context, sb sandbox.Record) string {
	if !sb.Persistent {
		return "it has persistent set to false, so a stop, or a start with restore_memory set to false, drops its files too"
	}
	if _, err := w.cfg.Captures.Load(ctx, w.saved(), sb.Contents.Memory, false); err != nil {
		return "restore it from a snapshot, or start it with restore_memory set to false to rescue what you can from a disk that may be damaged"
	}
	return "start it with restore_memory set to false to boot from its disk"
}
