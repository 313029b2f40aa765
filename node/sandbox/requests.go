package sandbox

import (
	"cmp"
	"context"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// Start asks for a sandbox to run. It does nothing to one that does, or is about
// to. With dropMemory, a paused one boots from its disk.
func (m *Manager) Start(ctx context.Context, id string, dropMemory bool) error {
	return m.request(ctx, id, func(sb *catalog.Sandbox) error { return m.start(sb, dropMemory) })
}

func (m *Manager) start(sb *catalog.Sandbox, dropMemory bool) error {
	if !resting(sb.Status) || sb.Leaving {
		return alive(sb)
	} else if m.suspending.Load() {
		return errClosing
	}
	if dropMemory {
		forgetMemory(sb)
	}
	// A machine that is still being paused only has to carry on.
	if !sb.Pausing {
		if err := cmp.Or(m.cfg.Catalog.Room(), m.cfg.Capacity.Room(sb.ID, sb.Shape)); err != nil {
			return err
		}
		if sb.Epoch++; sb.Saved == "" {
			sb.Held = warren.Shape{}
		}
	}
	suspended := sb.Suspended()
	if provision(sb); suspended {
		sb.StatusMessage = catalog.SuspendedMessage
	}
	return nil
}

// Stop asks for a sandbox to be shut down, or paused if that is its setting and dropMemory
// isn't set. It does nothing to one that is stopped, unless only idleness paused it.
func (m *Manager) Stop(ctx context.Context, id string, dropMemory bool) error {
	return m.request(ctx, id, func(sb *catalog.Sandbox) error {
		if err := alive(sb); err != nil {
			return err
		}
		keepsMemory := sb.PreserveMemoryOnStop && !dropMemory
		switch {
		case !resting(sb.Status):
			sb.Pausing = keepsMemory && (sb.Status == warren.SandboxReady || sb.Pausing)
			rest(sb, warren.SandboxStopped, "")
		case !keepsMemory && (sb.Cause == catalog.CauseIdle || !sb.Persistent):
			// What a stop does must not depend on whether the sandbox had gone idle.
			endPause(sb)
		default:
			leaveStopped(sb)
			sb.Pausing = sb.Pausing && !dropMemory
		}
		sb.Leaving = false
		return nil
	})
}

// endPause makes a sandbox that is paused, or being paused, one that was shut down.
func endPause(sb *catalog.Sandbox) {
	if sb.Saved != "" || sb.Pausing || sb.Cause != "" {
		rest(sb, warren.SandboxStopped, "")
	}
	forgetMemory(sb)
}

// forgetMemory has a paused sandbox's next start be a boot.
func forgetMemory(sb *catalog.Sandbox) {
	setSaved(sb, "")
	sb.Pausing = false
	if !sb.Persistent {
		sb.Copies, sb.Arriving = nil, false
	}
}

// Delete asks for a sandbox to be removed, with its disk, whichever node owns it.
func (m *Manager) Delete(ctx context.Context, id string) error {
	_, err := m.cfg.Catalog.UpdateSandbox(ctx, id, func(sb *catalog.Sandbox) error {
		sb.Status, sb.StatusMessage, sb.StoppedAt, sb.Leaving = warren.SandboxDeleting, "", nil, false
		return nil
	})
	return err
}

func (m *Manager) request(ctx context.Context, id string, edit func(*catalog.Sandbox) error) error {
	if err := m.CommitOrders(ctx, id); err != nil {
		return err
	}
	_, err := m.cfg.Catalog.UpdateSandbox(ctx, id, func(sb *catalog.Sandbox) error {
		if !m.owns(*sb) {
			return ErrMoved
		}
		return edit(sb)
	})
	return err
}

func resting(s warren.SandboxStatus) bool {
	return s == warren.SandboxStopped || s == warren.SandboxFailed
}

func rest(sb *catalog.Sandbox, status warren.SandboxStatus, why string) {
	sb.Status, sb.StatusMessage, sb.StoppedAt = status, why, new(time.Now().UTC())
	sb.Cause = ""
}

// restAfterEnd is [rest] for a sandbox whose machine ended when nobody had asked for that.
func (m *Manager) restAfterEnd(sb *catalog.Sandbox, status warren.SandboxStatus, why string) {
	rest(sb, status, why)
	m.setCause(sb, catalog.CauseMachineEnded)
}

func (m *Manager) setCause(sb *catalog.Sandbox, cause catalog.Cause) {
	if m.cfg.Catalog.Version() >= catalog.CausesSince {
		sb.Cause = cause
	}
}

func provision(sb *catalog.Sandbox) {
	sb.Status, sb.StatusMessage, sb.StoppedAt = warren.SandboxProvisioning, "", nil
	sb.Cause = ""
}

func alive(sb *catalog.Sandbox) error {
	if sb.Status == warren.SandboxDeleting {
		return warren.Errorf(warren.ErrNotFound, "sandbox %q is being deleted", sb.Name)
	}
	return nil
}
