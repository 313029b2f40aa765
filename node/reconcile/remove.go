package reconcile

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/sandbox"
)

// deleteIfExpired deletes a sandbox that has been at rest for as long as its user asked it to be kept.
func (w *worker) deleteIfExpired(sb sandbox.Record) (wait time.Duration, err error) {
	at, expires := sb.ExpiresAt()
	if !expires || !w.cfg.Catalog.MayExpire(sb.ID) {
		return untilWoken, nil
	}
	if wait := time.Until(at); wait > 0 {
		return wait, nil
	}
	return atOnce, w.report(sb, sandbox.Expired{AfterSeconds: sb.DeleteAfterStopSeconds})
}

// discard ends the machine, and removes the sandbox's directory.
func (w *worker) discard() error {
	if err := w.destroy(); err != nil {
		return err
	}
	return os.RemoveAll(w.dir)
}

// remove finishes a delete. The files go first, which makes room for the commit on a full disk.
func (w *worker) remove() error {
	if err := w.discard(); err != nil {
		return err
	}
	if err := durable.Sync(w.cfg.Dir); err != nil {
		return err
	}
	if err := w.cfg.Catalog.DeleteSandbox(w.parent.ctx, w.id); err != nil {
		return err
	}
	w.log.Info("deleted the sandbox")
	return errGone
}

// removeOrphan clears away a sandbox that has been deleted or moved. If the catalog may be wrong about that, it keeps the files.
func (w *worker) removeOrphan() error {
	_, err := os.Stat(w.dir)
	if w.orphaned && !w.has(pendingMark) && !errors.Is(err, fs.ErrNotExist) {
		err = w.setAside()
	} else {
		err = w.discard()
	}
	if err != nil {
		return err
	}
	return errGone
}

// setAside shuts the machine down, and moves the sandbox's directory to where the operator can find it.
func (w *worker) setAside() error {
	if w.machine != nil {
		ctx, cancel := context.WithTimeout(w.parent.ctx, shutdownWait)
		defer cancel()
		// A guest that doesn't shut down is ended all the same, unless the node is closing.
		_ = w.agent.Shutdown(ctx)
		if w.parent.ctx.Err() != nil {
			return errClosing
		}
	}
	if err := w.destroy(); err != nil {
		return err
	}
	if err := os.MkdirAll(w.cfg.QuarantineDir, 0o700); err != nil {
		return err
	}
	aside := filepath.Join(w.cfg.QuarantineDir, w.id)
	if _, err := os.Stat(aside); err == nil {
		aside += time.Now().UTC().Format("-20060102T150405")
	}
	if err := os.Rename(w.dir, aside); err != nil {
		return err
	}
	w.log.Warn("the catalog doesn't know this sandbox here, so its files were set aside; remove them if they aren't wanted", "dir", aside)
	return nil
}
