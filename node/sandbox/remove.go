package sandbox

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/internal/durable"
)

func (b *box) discard() error {
	if err := b.destroy(); err != nil {
		return err
	}
	return os.RemoveAll(b.dir)
}

func (b *box) remove() error {
	// The files go first, which makes room for the commit on a full disk.
	if err := cmp.Or(b.discard(), durable.Sync(b.m.cfg.Dir)); err != nil {
		return err
	}
	if err := b.m.cfg.Catalog.DeleteSandbox(b.m.ctx, b.id); err != nil {
		return err
	}
	b.log.Info("deleted the sandbox")
	return errGone
}

// disown clears away a sandbox that has been deleted or moved. It keeps the files of a stray one.
func (b *box) disown() error {
	if _, err := os.Stat(b.dir); errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(b.destroy(), errGone)
	}
	if b.marked(spareMark) || !b.stray {
		return cmp.Or(b.discard(), errGone)
	}
	if b.machine != nil {
		ctx, cancel := context.WithTimeout(b.m.ctx, shutdownWait)
		defer cancel()
		if err := b.agent.Shutdown(ctx); b.m.ctx.Err() != nil {
			return err
		}
	}
	if err := errors.Join(b.destroy(), os.MkdirAll(b.m.cfg.AsideDir, 0o700)); err != nil {
		return err
	}
	aside := filepath.Join(b.m.cfg.AsideDir, b.id)
	if _, err := os.Stat(aside); err == nil {
		aside += time.Now().UTC().Format("-20060102T150405")
	}
	if err := os.Rename(b.dir, aside); err != nil {
		return err
	}
	b.log.Warn("the catalog doesn't know this sandbox here, so its files were set aside; remove them if they aren't wanted", "dir", aside)
	return errGone
}
