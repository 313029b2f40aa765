package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/machine"
)

// restorePrefix, with an epoch, names the directory that holds the disk of a restore's new machine
// until that has replaced the old one. While the directory is there, the machine is nobody's.
const restorePrefix = "restore-"

// Restore replaces all that a sandbox holds. edit gives it its new snapshot. The new machine
// starts beside the old state, with no network, and only then is the change committed.
// So on any error but [catalog.ErrInDoubt], the sandbox is as it was.
func (m *Manager) Restore(ctx context.Context, id string, edit func(*catalog.Sandbox) error) error {
	done := make(chan error, 1)
	m.mu.Lock()
	b := m.box(id)
	b.restores = append(b.restores, func(sb catalog.Sandbox) { done <- b.restore(ctx, sb, edit) })
	b.nudge()
	m.mu.Unlock()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-b.gone:
	}
	select {
	case err := <-done:
		return err
	default:
		return m.whyGone(id, "restored")
	}
}

func (b *box) restore(asked context.Context, sb catalog.Sandbox, edit func(*catalog.Sandbox) error) error {
	if asked.Err() != nil {
		return context.Cause(asked)
	}
	if b.m.suspending.Load() {
		return errClosing
	}
	next, err := b.m.cfg.Catalog.Sandbox(b.id)
	if err != nil {
		return err
	}
	if err := rollBack(&next, edit); err != nil {
		return err
	}
	if err := b.m.cfg.Catalog.Room(); err != nil {
		return err
	}
	unchanged := func(now catalog.Sandbox) bool { return now.Epoch == sb.Epoch && now.Status != warren.SandboxDeleting }
	errOvertaken := warren.Errorf(warren.ErrConflict, "sandbox %q was started, resized, moved or deleted meanwhile, and was not restored", sb.Name)
	ctx, cancel := b.while(unchanged)
	defer cancel()
	defer context.AfterFunc(asked, cancel)()

	trial := b.m.newBox(b.id)
	trial.dir = b.restoreDir(next.Epoch)
	machine, err := trial.boot(ctx, next)
	switch {
	case err != nil && b.m.ctx.Err() != nil:
		err = errClosing
	case err != nil && ctx.Err() != nil:
		err = errOvertaken
	case err != nil:
		err = fmt.Errorf("the snapshot didn't start, so sandbox %q is as it was: %w", sb.Name, b.m.cfg.Capacity.Explain(err))
	default:
		b.m.cfg.Booter.Faults.Pass("restored")
		_, err = b.m.cfg.Catalog.UpdateSandbox(catalog.Patient(ctx), b.id, func(now *catalog.Sandbox) error {
			if !unchanged(*now) {
				return errOvertaken
			}
			if err := rollBack(now, edit); err != nil || now.Shape == next.Shape {
				return err
			}
			return errOvertaken
		})
	}
	if err != nil {
		return errors.Join(err, b.dropTrial(trial, machine))
	}
	if err := b.takeTrial(trial); err != nil {
		// The restore is committed, so the next step starts another machine from the snapshot.
		b.log.Warn("replace the sandbox's files with the restored ones", "error", err)
		return b.dropTrial(trial, machine)
	}
	b.m.cfg.Capacity.Hold(b.id, next.Shape)
	b.hold(machine, next.Epoch)
	b.runStartCommand(b.m.ctx, next)
	return nil
}

// rollBack makes a record that of a sandbox which is starting afresh from its new snapshot.
func rollBack(sb *catalog.Sandbox, edit func(*catalog.Sandbox) error) error {
	if err := alive(sb); err != nil {
		return err
	}
	if err := edit(sb); err != nil {
		return err
	}
	setSaved(sb, "")
	sb.Pausing, sb.Replicas, sb.Held = false, 0, warren.Shape{}
	sb.Copies, sb.Arriving, sb.Leaving, sb.Restoring = nil, false, false, true
	sb.Epoch++
	provision(sb)
	return nil
}

func (b *box) restoreDir(epoch uint64) string {
	return filepath.Join(b.dir, restorePrefix+strconv.FormatUint(epoch, 10))
}

// dropTrial clears away a restore's new machine, which may be nil, and its files.
func (b *box) dropTrial(trial *box, machine machine.Machine) error {
	if b.machine != nil {
		b.m.cfg.Capacity.Hold(b.id, b.machine.Shape())
	}
	if machine != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(b.m.ctx), destroyWait)
		defer cancel()
		if err := machine.Destroy(ctx); err != nil {
			return err
		}
	}
	return os.RemoveAll(trial.dir)
}

// takeTrial ends the old machine, and puts the files of a restore's new one in place of the sandbox's.
func (b *box) takeTrial(trial *box) error {
	if err := b.destroy(); err != nil {
		return err
	}
	// A resume that failed leaves this behind.
	b.unmark(frozenMark)
	if err := os.RemoveAll(b.saved()); err != nil {
		return err
	}
	if err := copyNames(trial.dir, b.dir); err != nil {
		return err
	}
	if err := os.Rename(trial.disk(), b.disk()); err != nil {
		return err
	}
	if err := os.RemoveAll(trial.dir); err != nil {
		return err
	}
	return durable.Sync(b.dir)
}

// isTrial reports whether the machine of an epoch is that of a restore which was cut short.
func (b *box) isTrial(epoch uint64) bool { return b.marked(filepath.Base(b.restoreDir(epoch))) }

// removeTrials removes the files of such restores, once their machines have ended.
func (b *box) removeTrials(entries []os.DirEntry) error {
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), restorePrefix) {
			continue
		}
		if err := os.RemoveAll(filepath.Join(b.dir, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}
