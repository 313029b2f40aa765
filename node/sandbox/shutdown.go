package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// suspendedMark is there from when the node pauses a sandbox of its own accord, until that
	// runs again or its user stops it. Meanwhile it is not deleted for having been stopped.
	suspendedMark = "suspended"
	// suspendWait leaves time to sync the rest before systemd gives up on the node.
	suspendWait = 15 * time.Minute
)

// Suspend pauses every running sandbox that keeps its disk, for the node's next start to resume.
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
	m.inParallel(func(sb catalog.Sandbox, b *box) {
		if !sb.Persistent {
			return
		}
		if err := b.suspend(ctx); err != nil {
			b.log.Warn("the sandbox wasn't paused, so a restart of the host leaves it only its disk", "error", errors.Join(err, b.flush(ctx)))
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
	if err := errors.Join(context.Cause(ctx), b.mark(suspendedMark), durable.Sync(b.dir)); err != nil {
		return err
	}
	if err := b.m.pause(ctx, sb.ID); err != nil {
		return err
	}
	_, err = b.m.Stopped(ctx, sb.ID, sb.Epoch)
	return err
}

// leaveStopped keeps the node from resuming a sandbox that its user wants stopped.
func (m *Manager) leaveStopped(id string) {
	if os.Remove(filepath.Join(m.cfg.Dir, id, suspendedMark)) == nil {
		m.Changed(id)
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
	if err := errors.Join(agent.Freeze(ctx, answerWait), agent.Thaw(ctx)); err != nil {
		return fmt.Errorf("sync its disk: %w", err)
	}
	return nil
}

// wakeSuspended resumes what [Manager.Suspend] paused.
func (m *Manager) wakeSuspended() {
	m.inParallel(func(sb catalog.Sandbox, b *box) {
		if !b.marked(suspendedMark) {
			return
		}
		if sb, _ = m.cfg.Catalog.Sandbox(sb.ID); !sb.Paused && !sb.Pausing {
			m.leaveStopped(sb.ID)
			return
		}
		err := m.Start(catalog.Patient(m.ctx), sb.ID, false)
		if err == nil {
			_, err = m.Wait(m.ctx, sb.ID)
		}
		if err != nil && !errors.Is(err, errClosing) && m.ctx.Err() == nil {
			b.log.Warn("resume a sandbox that was paused when the node ended; its next request tries again", "error", err)
		}
	})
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
