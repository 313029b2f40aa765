package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/sandbox"
)

// pause saves the machine and commits that, after which the next step ends it.
// If anything fails, or a request calls the pause off, the machine carries on.
func (w *worker) pause(sb sandbox.Record) error {
	ctx, cancel := w.while(func(now sandbox.Record) bool { return now.State == sandbox.StatePausing && now.Epoch == sb.Epoch })
	defer cancel()
	w.locked(func() { w.failure = nil })
	err := w.save(ctx, sb)
	if w.cfg.Catalog.PeekSandbox(w.id).Paused() {
		w.cfg.Booter.Faults.Pass("committed")
		w.note("paused")
		return nil
	}
	if errors.Is(err, catalog.ErrInDoubt) || w.parent.ctx.Err() != nil && w.has(savedDir) {
		// The node is stopping, and its next start finds out.
		return err
	}
	if err := w.undoSave(); err != nil {
		return err
	}
	if err == nil || ctx.Err() != nil || w.hasEnded() {
		return nil
	}
	return w.reportPauseFailed(sb, err)
}

func (w *worker) save(ctx context.Context, sb sandbox.Record) error {
	if err := w.writeBack(ctx, sb, false); err != nil {
		return err
	}
	digest, err := w.saveMachine(ctx, sb)
	if err != nil {
		return err
	}
	return w.report(sb, sandbox.MemorySaved{Digest: digest})
}

// saveMachine makes the sandbox's saved memory, and leaves the machine's processors stopped.
func (w *worker) saveMachine(ctx context.Context, sb sandbox.Record) (digest string, err error) {
	w.saving.Store(true)
	defer w.saving.Store(false)
	c, err := w.captureMachine(ctx, sb, capture.Final)
	if err != nil {
		return "", err
	}
	if err := w.install(ctx, c); err != nil {
		// While the files are there, it can still be seen that they filled the disk.
		err = w.cfg.Capacity.Explain(err)
		c.Remove()
		return "", err
	}
	return c.Digest, nil
}

// undoSave lets a machine carry on after a pause that is not to be committed.
func (w *worker) undoSave() error {
	if err := w.removeSaved(); err != nil {
		return err
	}
	w.thaw()
	return nil
}

// removeSaved must come before the machine runs again. The capture has the disk itself, and a crash must not bring it back.
func (w *worker) removeSaved() error {
	if !w.has(savedDir) {
		return nil
	}
	if err := os.RemoveAll(w.saved()); err != nil {
		return err
	}
	return durable.Sync(w.dir)
}

// install makes a capture the sandbox's saved memory.
func (w *worker) install(ctx context.Context, c *capture.Capture) error {
	if err := os.RemoveAll(w.saved()); err != nil {
		return err
	}
	if err := w.cfg.Captures.MergeDiffIfLarge(ctx, c, 1); err != nil {
		return err
	}
	return w.cfg.Captures.Finalize(ctx, c, w.saved())
}

func (w *worker) reportPauseFailed(sb sandbox.Record, cause error) error {
	err := fmt.Errorf("the sandbox can't be paused, so it keeps running: %w", w.cfg.Capacity.Explain(cause))
	if sb.PreserveMemoryOnStop {
		err = fmt.Errorf("%w; a stop with preserve_memory set to false shuts it down", err)
	}
	w.note("%v", err)
	w.locked(func() {
		w.failure = err
		w.lastUsed = time.Now()
	})
	return w.report(sb, sandbox.PauseFailed{Why: err.Error()})
}

// dropSavedMemory removes the capture of a sandbox that is no longer paused. One that is persistent keeps its disk.
func (w *worker) dropSavedMemory(sb sandbox.Record) error {
	if !sb.Persistent {
		if err := os.RemoveAll(w.disk()); err != nil {
			return err
		}
	}
	return os.RemoveAll(w.saved())
}
