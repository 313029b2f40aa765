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
		setSaved(sb, "")
		sb.Pausing = false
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

// Stop asks for a sandbox to be shut down, or paused if that is its setting and
// dropMemory isn't set. It does nothing to one that is stopped.
func (m *Manager) Stop(ctx context.Context, id string, dropMemory bool) error {
	return m.request(ctx, id, func(sb *catalog.Sandbox) error {
		if err := alive(sb); err != nil || resting(sb.Status) {
			leaveStopped(sb)
			sb.Leaving = false
			sb.Pausing = sb.Pausing && !dropMemory
			return err
		}
		sb.Pausing = sb.PreserveMemoryOnStop && !dropMemory && (sb.Status == warren.SandboxReady || sb.Pausing)
		rest(sb, warren.SandboxStopped, "")
		return nil
	})
}

// Restore asks for all that a sandbox holds to be replaced. edit gives it its new snapshot.
func (m *Manager) Restore(ctx context.Context, id string, edit func(*catalog.Sandbox) error) error {
	return m.request(ctx, id, func(sb *catalog.Sandbox) error {
		if err := cmp.Or(alive(sb), edit(sb)); err != nil {
			return err
		}
		if err := cmp.Or(m.cfg.Catalog.Room(), m.cfg.Capacity.Room(id, sb.Shape)); err != nil {
			return err
		}
		setSaved(sb, "")
		sb.Pausing, sb.Replicas, sb.Held = false, 0, warren.Shape{}
		sb.Copies, sb.Arriving, sb.Leaving, sb.Restoring = nil, false, false, true
		sb.Epoch++
		provision(sb)
		return nil
	})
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
}

func provision(sb *catalog.Sandbox) {
	sb.Status, sb.StatusMessage, sb.StoppedAt = warren.SandboxProvisioning, "", nil
}

func alive(sb *catalog.Sandbox) error {
	if sb.Status == warren.SandboxDeleting {
		return warren.Errorf(warren.ErrNotFound, "sandbox %q is being deleted", sb.Name)
	}
	return nil
}
