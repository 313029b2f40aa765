package sandbox

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/internal/durable"
)

// suspendedMark is there from when the node pauses a sandbox of its own accord until it has woken it.
const suspendedMark = "suspended"

// Suspend pauses every running sandbox that keeps its disk, for the node's next start to resume.
// One that can't be paused has its guest's writes put on disk, and runs on.
func (m *Manager) Suspend(ctx context.Context) {
	m.inParallel(func(sb catalog.Sandbox, b *box) {
		if !sb.Persistent || sb.Status != warren.SandboxReady && sb.Status != warren.SandboxProvisioning {
			// A stop or a pause that is under way gets to end.
			_, _ = m.Wait(ctx, sb.ID)
			return
		}
		if err := b.suspend(ctx, sb); err != nil {
			b.log.Warn("the sandbox wasn't paused, so a restart of the host leaves it only its disk", "error", errors.Join(err, b.flush(ctx)))
		}
	})
}

func (b *box) suspend(ctx context.Context, sb catalog.Sandbox) error {
	// One that is starting may have no directory yet.
	sb, err := b.m.Wait(ctx, sb.ID)
	if err != nil || sb.Status != warren.SandboxReady {
		return err
	}
	if err := errors.Join(b.mark(suspendedMark), durable.Sync(b.dir)); err != nil {
		return err
	}
	if err := b.m.Pause(ctx, sb.ID); err != nil {
		return err
	}
	_, err = b.m.Stopped(ctx, sb.ID, sb.Epoch)
	return err
}

func (b *box) flush(ctx context.Context) error {
	var agent *client.Client
	if b.locked(func() { agent = b.agent }); agent == nil {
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
		var err error
		if sb, _ = m.cfg.Catalog.Sandbox(sb.ID); sb.Paused || sb.Pausing {
			if err = m.Start(catalog.Patient(m.ctx), sb.ID, false); err == nil {
				_, err = m.Wait(m.ctx, sb.ID)
			}
		}
		if m.ctx.Err() != nil {
			return
		} else if err != nil {
			b.log.Warn("resume a sandbox that was paused when the node ended; its next request tries again", "error", err)
		}
		b.unmark(suspendedMark)
		b.nudge()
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
