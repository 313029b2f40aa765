package sandbox

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// suspendWait leaves time to sync the rest before systemd gives up on the node.
	suspendWait = 15 * time.Minute
	// lastCopyWait bounds the wait for other nodes to hold the sandboxes that have failover.
	lastCopyWait = 2 * time.Minute
	// notResumed comes before the cause in the status message of a sandbox that stays suspended.
	notResumed = catalog.SuspendedMessage + ", but didn't start: "
)

// Suspend pauses every running sandbox, for its next owner to resume.
// One that can't be paused has its guest's writes put on disk, and runs on. No machine starts afterwards.
func (m *Manager) Suspend(ctx context.Context) {
	m.suspending.Store(true)
	ctx, stop := context.WithTimeout(ctx, suspendWait)
	defer stop()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		for m.cfg.Leased() && ctx.Err() == nil {
			_ = vmm.Sleep(ctx, time.Second)
		}
		giveUp(errors.New("the node has no quorum"))
	}()
	m.inParallel(func(_ catalog.Sandbox, b *box) {
		if err := b.suspend(ctx); err != nil {
			b.log.Warn("the sandbox wasn't paused, so a restart of the host leaves it only its disk", "error", errors.Join(err, b.flush(ctx)))
		}
	})
	ctx, cancel := context.WithTimeout(ctx, lastCopyWait)
	defer cancel()
	m.inParallel(func(sb catalog.Sandbox, b *box) {
		if sb.FailoverCheckpointSeconds > 0 && m.cfg.Catalog.Clustered() {
			b.awaitLastCopy(ctx)
		}
	})
}

func (b *box) suspend(ctx context.Context) error {
	// A start, a stop or a pause that is under way gets to end.
	for busy := true; busy; {
		var stepped chan struct{}
		if b.locked(func() { busy, stepped = b.busy, b.stepped }); busy {
			select {
			case <-stepped:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
	sb, err := b.m.cfg.Catalog.Sandbox(b.id)
	if err != nil || sb.Status != warren.SandboxReady {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := b.m.pause(ctx, sb.ID, catalog.SuspendedMessage); err != nil {
		return err
	}
	_, err = b.m.Stopped(ctx, sb.ID, sb.Epoch)
	return err
}

// awaitLastCopy keeps a sandbox from going back to an older checkpoint once its node is lost.
func (b *box) awaitLastCopy(ctx context.Context) {
	if _, err := b.m.cfg.Catalog.AwaitSandbox(ctx, b.id, func(sb catalog.Sandbox) bool {
		held, safe := b.m.cfg.Catalog.Checkpoint(sb)
		return safe && held.Whole || !sb.Suspended() && !sb.Leaving
	}); err != nil {
		b.log.Warn("no other node has the paused sandbox, so a failover takes it back to its checkpoint", "error", err)
	}
}

// leaveStopped keeps a sandbox that its user wants stopped from being resumed.
func leaveStopped(sb *catalog.Sandbox) {
	if sb.Suspended() {
		rest(sb, warren.SandboxStopped, "")
	}
}

func (b *box) flush(ctx context.Context) error {
	var agent *client.Client
	if b.locked(func() { agent = b.agent }); agent == nil || b.marked(frozenMark) {
		// One that is frozen has been synced.
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownWait)
	defer cancel()
	freezeErr := agent.FreezeForDisk(ctx, answerWait)
	thawErr := agent.Thaw(ctx)
	if err := errors.Join(freezeErr, thawErr); err != nil {
		return fmt.Errorf("sync its disk: %w", err)
	}
	return nil
}

// wakeSuspended resumes what [Manager.Suspend] paused.
func (m *Manager) wakeSuspended() {
	m.inParallel(func(sb catalog.Sandbox, b *box) {
		if sb.Suspended() && b.wakeIfSuspended() {
			_, _ = m.Wait(m.ctx, sb.ID)
		}
	})
}

// wakeIfSuspended reports whether it has asked for the sandbox to run.
func (b *box) wakeIfSuspended() (asked bool) {
	var running bool
	b.locked(func() { running = b.machine != nil })
	err := b.m.request(catalog.Patient(b.m.ctx), b.id, func(sb *catalog.Sandbox) error {
		// One whose machine ended in mid-pause stays stopped, and the next step says what it lost.
		if asked = sb.Suspended() && (running || !sb.Pausing); asked {
			return b.m.start(sb, false)
		}
		return nil
	})
	if err != nil && !errors.Is(err, errClosing) && b.m.ctx.Err() == nil {
		b.log.Warn("resume a sandbox that was paused when its node ended; its next request tries again", "error", err)
		_ = b.m.request(catalog.Patient(b.m.ctx), b.id, func(sb *catalog.Sandbox) error {
			if sb.Suspended() {
				sb.StatusMessage = notResumed + err.Error()
			}
			return nil
		})
	}
	return asked && err == nil
}

// inParallel visits the node's sandboxes, a few at a time.
func (m *Manager) inParallel(visit func(catalog.Sandbox, *box)) {
	var visits errgroup.Group
	visits.SetLimit(2 * runtime.NumCPU())
	for _, sb := range m.cfg.Catalog.SandboxesOn(m.cfg.Catalog.Node()) {
		m.mu.Lock()
		b := m.box(sb.ID)
		m.mu.Unlock()
		visits.Go(func() error {
			visit(sb, b)
			return nil
		})
	}
	_ = visits.Wait()
}
