package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/sandbox"
)

// restorePrefix, with an epoch, names the directory of a restore's trial: the disk of its new machine,
// until that has replaced the old one. While the directory is there, the machine is nobody's.
const restorePrefix = "restore-"

// RestorePlan makes the event of a restore from the sandbox's current record, which is its own to edit.
type RestorePlan func(sandbox.Record) (sandbox.Restore, error)

// Restore replaces all that a sandbox holds. The new machine starts as a trial, beside the old state and with no
// network, and only then is the change committed. So on any error but [catalog.ErrInDoubt], the sandbox is as it was.
func (r *Reconciler) Restore(ctx context.Context, id string, plan RestorePlan) error {
	done := make(chan error, 1)
	r.mu.Lock()
	w := r.workerLocked(id)
	w.restores = append(w.restores, func(sb sandbox.Record) { done <- w.restore(ctx, sb, plan) })
	w.wake()
	r.mu.Unlock()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-w.gone:
	}
	select {
	case err := <-done:
		return err
	default:
		return r.whyGone(id, "restored")
	}
}

func (w *worker) restore(request context.Context, sb sandbox.Record, plan RestorePlan) error {
	if request.Err() != nil {
		return context.Cause(request)
	}
	if w.parent.shuttingDown.Load() {
		return errClosing
	}
	next, err := w.preview(plan)
	if err != nil {
		return err
	}
	if err := w.cfg.Catalog.Room(); err != nil {
		return err
	}
	unchanged := func(now sandbox.Record) bool { return now.Epoch == sb.Epoch && !now.Deleting() }
	errOvertaken := warren.Errorf(warren.ErrConflict,
		"sandbox %q was started, resized, moved or deleted meanwhile, and was not restored", sb.Name)
	ctx, cancel := w.while(unchanged)
	defer cancel()
	defer context.AfterFunc(request, cancel)()

	trial := w.parent.newWorker(w.id)
	trial.dir = w.path(trialName(next.Epoch))
	// The old machine still has the volumes and mounts, so a trial goes without them, and another machine follows it.
	bare := next
	bare.Volumes, bare.Mounts = nil, nil
	m, err := trial.boot(ctx, bare)
	switch {
	case err != nil && w.parent.ctx.Err() != nil:
		err = errClosing
	case err != nil && ctx.Err() != nil:
		err = errOvertaken
	case err != nil:
		err = fmt.Errorf("the snapshot didn't start, so sandbox %q is as it was: %w", sb.Name, w.cfg.Capacity.Explain(err))
	default:
		w.cfg.Booter.Faults.Pass("restored")
		_, err = w.cfg.Catalog.ChangeSandbox(catalog.WaitForOutcome(ctx), w.id, func(now sandbox.Record) (sandbox.Event, error) {
			if !unchanged(now) {
				return nil, errOvertaken
			}
			event, err := plan(now)
			if err == nil && event.Spec.Shape != next.Shape {
				return nil, errOvertaken
			}
			return event, err
		})
	}
	if err != nil || next.HasStorage() {
		return errors.Join(err, w.dropTrial(trial, m))
	}
	if err := w.takeTrial(trial); err != nil {
		// The restore is committed, so the next step starts another machine from the snapshot.
		w.log.Warn("replace the sandbox's files with the restored ones", "error", err)
		return w.dropTrial(trial, m)
	}
	w.cfg.Capacity.Hold(w.id, next.Shape)
	w.attach(m, next.Epoch)
	w.runStartCommand(w.parent.ctx, next)
	return nil
}

// preview returns the record that a restore would commit now.
func (w *worker) preview(plan RestorePlan) (sandbox.Record, error) {
	sb, err := w.cfg.Catalog.Sandbox(w.id)
	if err != nil {
		return sb, err
	}
	event, err := plan(sb)
	if err != nil {
		return sb, err
	}
	return sandbox.Apply(sb, event, time.Now())
}

func trialName(epoch uint64) string { return restorePrefix + strconv.FormatUint(epoch, 10) }

// dropTrial clears away a restore's new machine, which may be nil, and its files.
func (w *worker) dropTrial(trial *worker, m machine.Machine) error {
	if w.machine != nil {
		w.cfg.Capacity.Hold(w.id, w.machine.Shape())
	}
	if m != nil {
		if err := w.destroyMachine(m); err != nil {
			return err
		}
	}
	return os.RemoveAll(trial.dir)
}

// takeTrial ends the old machine, and puts the files of a restore's new one in place of the sandbox's.
func (w *worker) takeTrial(trial *worker) error {
	if err := w.destroy(); err != nil {
		return err
	}
	// A resume that failed leaves this behind.
	w.unmark(frozenMark)
	if err := os.RemoveAll(w.saved()); err != nil {
		return err
	}
	if err := copyNames(trial.dir, w.dir); err != nil {
		return err
	}
	if err := os.Rename(trial.disk(), w.disk()); err != nil {
		return err
	}
	if err := os.RemoveAll(trial.dir); err != nil {
		return err
	}
	return durable.Sync(w.dir)
}

// isTrial reports whether the machine of an epoch is that of a restore which was cut short.
func (w *worker) isTrial(epoch uint64) bool { return w.has(trialName(epoch)) }

// removeTrials removes the files of such restores, once their machines have ended.
func (w *worker) removeTrials(entries []os.DirEntry) error {
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), restorePrefix) {
			continue
		}
		if err := os.RemoveAll(w.path(entry.Name())); err != nil {
			return err
		}
	}
	return nil
}
