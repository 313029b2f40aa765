package cluster

import (
	"errors"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

func TestSuspendedSandboxesAreRescuedAsFarAsThereIsRoom(t *testing.T) {
	c, ctx := mustStart(t, t.TempDir(), "a", ""), t.Context()
	ours, room := catalog.Platform{VMM: "ours"}, warren.Shape{VCPUs: 2, MemBytes: 100, FSCapacityBytes: 100}
	c.Describe(ctx, catalog.Facts{Host: room, Most: room, Offers: ours}, func() (h membership.Hints) {
		h.Capacity.FreeMemBytes, h.Capacity.FreeDiskBytes = 100, 100
		return h
	})
	_, err := c.Catalog.UpdateNode(ctx, "gone", func(n *catalog.Node) error { n.Key = "k"; return nil })
	testenv.Must(t, errors.Join(err,
		c.Catalog.CreateSnapshot(ctx, catalog.Snapshot{Snapshot: warren.Snapshot{ID: "s"}}),
		c.Catalog.PutQuota(ctx, catalog.Quota{User: "capped", Limits: warren.QuotaLimits{VCPUs: new(int64(0))}})))

	const suspended = "it was paused for its node's shutdown, and is to run again"
	// They are rescued in this order, and the node has room to run two.
	for _, want := range []struct {
		name, user string
		needs      catalog.Platform
		node       string
		status     warren.SandboxStatus
	}{
		{"over-quota", "capped", ours, "a", warren.SandboxStopped},
		{"foreign", "u", catalog.Platform{VMM: "theirs"}, "a", warren.SandboxStopped},
		{"foreign-and-resuming", "u", catalog.Platform{VMM: "theirs"}, "a", warren.SandboxStopped},
		{"first", "u", ours, "a", warren.SandboxProvisioning},
		{"second-and-resuming", "u", ours, "a", warren.SandboxProvisioning},
		{"third", "u", ours, "gone", warren.SandboxStopped},
	} {
		sb := catalog.StoredSandbox{SavedMemory: "d", Replicas: []sandbox.Replica{{Digest: "d", UpToDate: true, Needs: want.needs, Holders: []string{"a"}}}}
		sb.ID, sb.Name, sb.CreatedBy, sb.SnapshotID, sb.Node, sb.Disks = want.name, want.name, want.user, "s", "gone", 1
		sb.Shape, sb.Status, sb.StatusMessage = warren.Shape{VCPUs: 1, MemBytes: 1, FSCapacityBytes: 1}, warren.SandboxStopped, suspended
		if strings.HasSuffix(want.name, "resuming") {
			sb.Status = warren.SandboxProvisioning
		}
		testenv.Must(t, c.Catalog.CreateSandbox(ctx, sb.Record()))
		err := c.failover(ctx, c.Catalog.PeekSandbox(sb.ID))
		sb = c.Catalog.Encode(c.Catalog.PeekSandbox(sb.ID))
		testenv.Equal(t, want.name, []any{sb.Node, sb.Status, sb.StatusMessage, sb.SavedMemory, errors.Is(err, warren.ErrNoCapacity)},
			[]any{want.node, want.status, suspended, "d", want.node == "gone"})
	}
}
