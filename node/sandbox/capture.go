package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/capture"
)

// Capture stages a capture of a sandbox, which carries on as it was. It also
// returns the sandbox's record of that moment.
func (m *Manager) Capture(ctx context.Context, id string, memory bool) (*capture.Capture, catalog.Sandbox, error) {
	type outcome struct {
		c   *capture.Capture
		sb  catalog.Sandbox
		err error
	}
	done := make(chan outcome)
	m.mu.Lock()
	b := m.box(id)
	b.jobs = append(b.jobs, func(sb catalog.Sandbox) {
		if ctx.Err() != nil {
			return
		}
		wanted, cancel := b.while(func(now catalog.Sandbox) bool {
			// A restore, and only that, takes away the replica.
			return now.Status != warren.SandboxDeleting && (now.Epoch == sb.Epoch || now.Replicas > 0)
		})
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		c, err := b.capture(wanted, sb, memory)
		if err != nil && wanted.Err() != nil {
			err = warren.Errorf(warren.ErrConflict, "the capture was cut short, as the sandbox was deleted or restored or the node is shutting down")
		}
		select {
		case done <- outcome{c, sb, err}:
		case <-ctx.Done():
			if c != nil {
				c.Remove()
			}
		case <-m.ctx.Done():
		}
	})
	b.nudge()
	m.mu.Unlock()
	select {
	case o := <-done:
		return o.c, o.sb, o.err
	case <-ctx.Done():
		return nil, catalog.Sandbox{}, context.Cause(ctx)
	case <-m.ctx.Done():
	case <-b.gone:
	}
	return nil, catalog.Sandbox{}, m.whyGone(id, "captured")
}

// whyGone says why a sandbox's goroutine ended before it could do a job.
func (m *Manager) whyGone(id, done string) error {
	if m.ctx.Err() != nil {
		return errClosing
	}
	if _, err := m.cfg.Catalog.Sandbox(id); err == nil {
		return ErrMoved
	}
	return warren.Errorf(warren.ErrNotFound, "the sandbox was deleted before it could be %s", done)
}

func (b *box) capture(ctx context.Context, sb catalog.Sandbox, memory bool) (*capture.Capture, error) {
	store := b.m.cfg.Captures
	switch {
	case b.machine != nil:
		kind := capture.DiskOnly
		if memory {
			kind = capture.WithMemory
		}
		defer b.locked(func() { b.lastUsed = time.Now() })
		defer b.thaw()
		return b.take(ctx, sb, kind)
	case sb.Saved != "":
		saved, err := b.loadSaved(ctx, sb, memory)
		if err != nil {
			return nil, err
		} else if !memory {
			return store.FromDisk(ctx, saved.Root(), saved.Disk())
		}
		return store.FromCapture(ctx, saved)
	case memory:
		return nil, warren.Errorf(warren.ErrConflict, "sandbox %q is %s, and has no memory; start it first", sb.Name, sb.Status)
	case sb.Replicas == 0:
		return nil, warren.Errorf(warren.ErrConflict, "sandbox %q is %s, and has no disk; start it first", sb.Name, sb.Status)
	}
	root, err := b.root(ctx, sb)
	if err != nil {
		return nil, err
	}
	return store.FromDisk(ctx, root, b.disk())
}

// take captures the machine, and leaves it for [box.thaw].
func (b *box) take(ctx context.Context, sb catalog.Sandbox, kind capture.Kind) (*capture.Capture, error) {
	root, err := b.root(ctx, sb)
	if err != nil {
		return nil, err
	}
	if err := b.mark(frozenMark); err != nil {
		return nil, b.m.cfg.Capacity.Explain(err)
	}
	b.frozen = true
	running, cancel := b.machine.While(ctx)
	defer cancel()
	return b.addNames(b.m.cfg.Captures.FromMachine(running, b.machine, root, b.disk(), kind))
}

// thaw lets a machine carry on after a capture, with the right time and with
// entropy that the capture doesn't hold. If it can't, the next step tries again.
func (b *box) thaw() {
	if !b.frozen {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(b.m.ctx), answerWait)
	defer cancel()
	if err := b.carryOn(ctx, wire.Identity{}); err != nil {
		b.log.Warn("thaw the sandbox", "error", err)
	}
}

func (b *box) carryOn(ctx context.Context, id wire.Identity) error {
	if err := b.machine.Resume(ctx); err != nil {
		return err
	}
	if err := b.m.cfg.Booter.Identify(ctx, b.machine, id); err != nil {
		return err
	}
	b.unmark(frozenMark)
	b.frozen = false
	b.locked(func() { b.unnamed = false })
	return nil
}

// recover thaws a machine that was resumed, adopted, or too slow for [box.thaw].
func (b *box) recover(sb catalog.Sandbox) error {
	ctx, cancel := b.while(func(now catalog.Sandbox) bool { return now.Status != warren.SandboxDeleting && now.Epoch == sb.Epoch })
	defer cancel()
	var id wire.Identity
	if b.unnamed {
		id = identity(sb)
		id.HangUp = true
		// With failover, the same saved memory can run more than once, and then its generators must differ.
		id.Resumed = sb.FailoverCheckpointSeconds == 0
	}
	err := b.carryOn(ctx, id)
	if _, refused := errors.AsType[*wire.Error](err); refused && id.HangUp && !id.Resumed {
		// Its saved memory is gone, so a clone hook that fails must not end it. Its generators were reseeded before the hooks ran.
		b.note("resuming without its clone hooks: %v", err)
		id.Resumed = true
		err = b.carryOn(ctx, id)
	}
	if err == nil || ctx.Err() != nil || b.hasEnded() || isStall(err) {
		return nil
	}
	if !b.unnamed {
		// It has its own entropy, and thaws by itself if it ever runs again.
		b.frozen = false
		b.log.Warn("thaw the sandbox", "error", err)
		return nil
	}
	b.locked(func() { b.failure = err })
	return errors.Join(b.putAway(sb), b.commit(sb, func(sb *catalog.Sandbox) { b.m.restAfterEnd(sb, warren.SandboxFailed, err.Error()) }))
}
