package sandbox

import (
	"cmp"
	"context"
	"fmt"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/capture"
)

// Leave returns a sandbox once it can be handed to another node. One that runs is
// paused for that, and runs again there or after [Manager.Stay].
func (m *Manager) Leave(ctx context.Context, id string) (catalog.Sandbox, error) {
	err := m.request(ctx, id, func(sb *catalog.Sandbox) error {
		if sb.Status == warren.SandboxReady {
			sb.Pausing, sb.Leaving = true, true
			rest(sb, warren.SandboxStopped, "it is moving to another node")
		}
		return alive(sb)
	})
	if err != nil {
		return catalog.Sandbox{}, err
	}
	var failure, uncopied error
	sb, err := m.cfg.Catalog.AwaitSandbox(ctx, id, func(sb catalog.Sandbox) bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		b := m.box(id)
		failure, uncopied = b.failure, b.uncopied
		return !sb.Resting() || !m.owns(sb) || b.machine == nil && (sb.Whole() || sb.Empty() || uncopied != nil && !b.busy)
	})
	switch {
	case err != nil || sb.Resting() && (sb.Whole() || sb.Empty()):
		return sb, err
	case sb.Resting() && uncopied != nil:
		return sb, fmt.Errorf("no copy of it can be made: %w", uncopied)
	}
	return sb, cmp.Or(failure, warren.Errorf(warren.ErrConflict, "sandbox %q is %s; try again", sb.Name, sb.Status))
}

// MemoryNeeds is what a node must offer to resume a sandbox that is running or paused here.
func (m *Manager) MemoryNeeds(id string) catalog.Platform {
	m.mu.Lock()
	b := m.box(id)
	machine := b.machine
	m.mu.Unlock()
	if machine != nil {
		return m.cfg.Captures.NeedsOf(machine)
	}
	return cmp.Or(capture.MemoryIn(b.saved()).Needs(), m.cfg.Captures.Offers())
}

// Stay undoes [Manager.Leave].
func (m *Manager) Stay(ctx context.Context, id string) error {
	return m.request(ctx, id, func(sb *catalog.Sandbox) error {
		if sb.Leaving {
			if sb.Leaving = false; !sb.Pausing {
				sb.Epoch++
			}
			provision(sb)
		}
		return nil
	})
}
