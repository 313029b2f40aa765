package migrate

import (
	"context"

	"github.com/warren-sandbox/warren/sandbox"
)

const callReceive = "receive/1"

// receive answers another node's offer of a sandbox.
func (m *Migrator) receive(ctx context.Context, id string) (struct{}, error) {
	return struct{}{}, m.prepareFor(ctx, id)
}

// prepareFor gets what this node would need to take a sandbox over, as far as that exists yet.
func (m *Migrator) prepareFor(ctx context.Context, id string) error {
	sb, err := m.catalog.Sandbox(id)
	if err != nil {
		return err
	}
	if !sb.Resting() || sb.Migrating() || sb.Suspended() {
		if err := m.cfg.Admits(sb.Shape); err != nil {
			return err
		}
	}
	snapshot, err := m.catalog.Snapshot(sb.SnapshotID)
	if err != nil {
		return err
	}
	_, release, err := m.cfg.Snapshots.Image(ctx, snapshot)
	if err != nil {
		return err
	}
	release()
	if sb.InSync() {
		if _, err := m.cfg.Replicas.Fetch(ctx, sb); err != nil {
			return err
		}
	}
	if !sb.Migrating() {
		return nil
	}
	return m.reserve(sb)
}

// reserve holds room for a sandbox for as long as it is on its way here.
func (m *Migrator) reserve(sb sandbox.Record) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() != nil {
		return context.Cause(m.ctx)
	}
	if err := m.cfg.Capacity.Admit(sb.ID, sb.Shape); err != nil {
		return err
	}
	self := m.catalog.Self()
	m.running.Go(func() {
		now, _ := m.catalog.AwaitSandbox(m.ctx, sb.ID, func(now sandbox.Record) bool {
			elsewhere := now.MigratingTo != "" && now.MigratingTo != self
			return !now.Migrating() || elsewhere
		})
		if now.Node != self {
			m.cfg.Capacity.Release(sb.ID)
		}
	})
	return nil
}
