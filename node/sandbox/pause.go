package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/machine"
)

// Pause asks for a sandbox to be saved and its machine ended. It first waits for
// one that is starting. [Manager.Stopped] gives the outcome.
func (m *Manager) Pause(ctx context.Context, id string) error { return m.pause(ctx, id, "") }

func (m *Manager) pause(ctx context.Context, id, why string) error {
	if err := m.CommitOrders(ctx, id); err != nil {
		return err
	}
	for {
		sb, err := m.cfg.Catalog.UpdateSandbox(ctx, id, func(sb *catalog.Sandbox) error {
			// Only its user's pause calls off a move or a resume.
			if why == "" {
				leaveStopped(sb)
				sb.Leaving = false
				if sb.Cause == catalog.CauseIdle {
					sb.Cause = ""
				}
			}
			switch {
			case !m.owns(*sb):
				return ErrMoved
			case sb.Status == warren.SandboxReady:
				sb.Pausing = true
				rest(sb, warren.SandboxStopped, why)
			case resting(sb.Status) && !sb.Pausing && !sb.Paused:
				return warren.Errorf(warren.ErrConflict, "sandbox %q is %s, and has no memory to keep", sb.Name, sb.Status)
			}
			return alive(sb)
		})
		if err != nil {
			return err
		}
		if sb.Status != warren.SandboxProvisioning {
			return nil
		}
		if _, err := m.Wait(ctx, id); err != nil {
			return err
		}
	}
}

// Stopped waits for a stop or a pause of the machine of that epoch, and says why
// it didn't happen if it didn't.
func (m *Manager) Stopped(ctx context.Context, id string, epoch uint64) (catalog.Sandbox, error) {
	var failure error
	sb, err := m.await(ctx, id, func(b *box) { failure = b.failure })
	switch {
	case sb.Epoch > epoch || sb.Status == warren.SandboxFailed:
		// It has been started again since, or had failed before.
		return sb, nil
	case err != nil || sb.Status != warren.SandboxReady:
		return sb, err
	}
	return sb, cmp.Or(failure, warren.Errorf(warren.ErrConflict, "a request woke sandbox %q before it was paused", sb.Name))
}

// isSaved says that all that a machine of the sandbox holds is in its capture. A
// catalog from an old backup can name one that is long gone.
func (b *box) isSaved(sb catalog.Sandbox) bool { return sb.Saved != "" && b.marked(savedDir) }

// pause saves the machine and commits that, after which the next step ends it.
// If anything fails, the machine carries on.
func (b *box) pause(sb catalog.Sandbox) error {
	ctx, cancel := b.while(func(now catalog.Sandbox) bool { return unmoved(sb)(now) && now.Pausing })
	defer cancel()
	b.locked(func() { b.failure = nil })
	err := b.save(ctx, sb)
	if now, _ := b.m.cfg.Catalog.Sandbox(b.id); now.Saved != "" {
		b.m.cfg.Booter.Faults.Pass("committed")
		b.note("paused")
		return nil
	} else if errors.Is(err, catalog.ErrInDoubt) {
		// The node is stopping, and its next start finds out.
		return err
	}
	if removeErr := os.RemoveAll(b.saved()); removeErr != nil {
		return removeErr
	}
	if b.thaw(); err == nil || ctx.Err() != nil || b.hasEnded() {
		return nil
	}
	err = fmt.Errorf("the sandbox can't be paused, so it keeps running: %w", b.m.cfg.Capacity.Explain(err))
	if sb.PreserveMemoryOnStop {
		err = fmt.Errorf("%w; a stop with preserve_memory set to false shuts it down", err)
	}
	b.note("%v", err)
	b.locked(func() { b.failure, b.lastUsed = err, time.Now() })
	return b.commit(sb, func(sb *catalog.Sandbox) {
		if sb.Pausing {
			sb.Status, sb.StatusMessage, sb.StoppedAt, sb.Pausing, sb.Leaving = warren.SandboxReady, err.Error(), nil, false, false
			sb.Cause = ""
		}
	})
}

func (b *box) save(ctx context.Context, sb catalog.Sandbox) error {
	c, err := b.take(ctx, sb, capture.Final)
	if err != nil {
		return err
	}
	store := b.m.cfg.Captures
	if err = errors.Join(os.RemoveAll(b.saved()), store.MergeDiffIfLarge(ctx, c, 1)); err == nil {
		err = store.Finalize(ctx, c, b.saved())
	}
	if err != nil {
		err = b.m.cfg.Capacity.Explain(err)
		c.Remove()
		return err
	}
	return b.commit(sb, func(sb *catalog.Sandbox) {
		if sb.Pausing {
			setSaved(sb, c.Digest)
			sb.Pausing = false
		}
	})
}

// dropMemory removes the capture of a sandbox that is no longer paused. One that is persistent keeps its disk.
func (b *box) dropMemory(sb catalog.Sandbox) error {
	if !sb.Persistent {
		if err := os.RemoveAll(b.disk()); err != nil {
			return err
		}
	}
	return os.RemoveAll(b.saved())
}

func (b *box) loadSaved(ctx context.Context, sb catalog.Sandbox, memory bool) (*capture.Capture, error) {
	c, err := b.m.cfg.Captures.Load(ctx, b.saved(), sb.Saved, memory)
	if _, elsewhere := b.m.cfg.Catalog.Checkpoint(sb); errors.Is(err, capture.ErrDamaged) && sb.Whole() && elsewhere && b.unpack(ctx, sb) == nil {
		c, err = b.m.cfg.Captures.Load(ctx, b.saved(), sb.Saved, memory)
	}
	if err == nil || ctx.Err() != nil {
		return c, err
	}
	remedy := "start it with restore_memory set to false to boot from its disk"
	if !sb.Persistent {
		remedy = "it has persistent set to false, so a stop, or a start with restore_memory set to false, drops its files too"
	} else if _, err := b.m.cfg.Captures.Load(ctx, b.saved(), sb.Saved, false); err != nil {
		remedy = "restore it from a snapshot, or start it with restore_memory set to false to rescue what you can from a disk that may be damaged"
	}
	return nil, warren.Errorf(warren.ErrConflict, "paused sandbox %q %w; %s", sb.Name, err, remedy)
}

// resume starts a clone of the saved machine, frozen, and commits it as ready.
// Only then may it thaw, so that what is saved is never behind what has run.
func (b *box) resume(ctx context.Context, sb catalog.Sandbox) (_ machine.Machine, err error) {
	c, err := b.loadSaved(ctx, sb, true)
	if err != nil {
		return nil, err
	}
	inDoubt := false
	defer func() {
		if now, _ := b.m.cfg.Catalog.Sandbox(b.id); inDoubt {
			return
		} else if now.Saved == "" && err == nil {
			c.Remove()
		} else if back := filepath.Join(b.dir, "disk.saved"); now.Saved != "" && cowfs.Link(ctx, c.Disk(), back) == nil {
			// The clone of the disk is of no more use.
			_ = errors.Join(os.Rename(back, b.disk()), os.RemoveAll(back))
		}
	}()
	b.note("resuming")
	if err := b.mark(frozenMark); err != nil {
		return nil, err
	}
	m, err := b.upFrom(ctx, sb, c, b.m.cfg.Booter.UpFrozen)
	if err != nil {
		return nil, err
	}
	b.m.cfg.Booter.Faults.Pass("resumed")
	err = b.commit(sb, markReady)
	if errors.Is(err, catalog.ErrInDoubt) {
		// The node is stopping, and its next start thaws it or resumes it again.
		inDoubt = true
	} else if now, _ := b.m.cfg.Catalog.Sandbox(b.id); now.Epoch != sb.Epoch || now.Saved != "" {
		return nil, errors.Join(cmp.Or(err, context.Canceled), m.Destroy(context.WithoutCancel(ctx)))
	}
	b.m.cfg.Booter.Faults.Pass("running")
	b.frozen = true
	b.locked(func() { b.unnamed = true })
	return m, nil
}
