package sandbox

import (
	"context"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/node/vmm"
)

// tenantOf says with which machines a sandbox's next one may share pages.
func (m *Manager) tenantOf(sb catalog.Sandbox) tenant.ID {
	// A blueprint's builder can be on a snapshot that has no record, which is not shared.
	snapshot, _ := m.cfg.Catalog.Snapshot(sb.SnapshotID)
	return m.cfg.Templates.Tenants.Of(sb.CreatedBy, snapshot)
}

// launch starts a machine on files that no other tenant maps. Every machine of a sandbox starts here.
func (b *box) launch(ctx context.Context, sb catalog.Sandbox, spec vmm.Spec, up upFunc) (machine.Machine, error) {
	spec, release, err := b.m.cfg.Templates.Tenants.Isolate(ctx, b.m.tenantOf(sb), spec)
	if err != nil {
		return nil, err
	}
	defer release()
	m, err := up(ctx, spec)
	if err == nil && spec.Saved != nil && m.Flaw() != "" {
		b.note("its memory was saved with the image on pmem, and %s; a boot from its disk gives it the node's present root device", m.Flaw())
	}
	return m, err
}
