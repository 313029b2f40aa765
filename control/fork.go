package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

const maxForks = 256

// ForkSandbox returns count ready clones of a sandbox as it is now, or leaves none.
func (c *Control) ForkSandbox(ctx context.Context, caller Caller, ref string, count int) ([]warren.Sandbox, error) {
	return c.forkFor(ctx, caller, ref, count, "")
}

// forkFor has the clones count as an interpreter's, if one is named.
func (c *Control) forkFor(ctx context.Context, caller Caller, ref string, count int, interpreterID string) (children []warren.Sandbox, err error) {
	parent, err := c.OwnSandbox(caller, ref)
	if err != nil {
		return nil, err
	}
	if count < 1 || count > maxForks {
		return nil, warren.Invalidf("count", "count must be from 1 to %d", maxForks)
	}
	child := func(parent catalog.Sandbox) catalog.Sandbox {
		sb := childOf(parent)
		sb.InterpreterID = interpreterID
		return sb
	}
	record, err := c.catalog.Sandbox(parent.ID)
	if err := cmp.Or(err, c.catalog.Room(), c.catalog.Allows(child(record), count)); err != nil {
		return nil, err
	}
	records, err := c.node.Fork(ctx, parent, count, child)
	if err != nil {
		return nil, err
	}
	for _, sb := range records {
		children = append(children, sb.Sandbox)
	}
	return children, nil
}

func childOf(parent catalog.Sandbox) catalog.Sandbox {
	sb, now := parent.Sandbox, time.Now().UTC()
	// A fork of a fork replaces its parent's suffix, so that names don't grow.
	stem := sb.Name
	if before, _, found := strings.Cut(stem, "-fork-"); found && sb.ForkedFrom != "" {
		stem = before
	}
	// The suffix must fit in a hostname.
	sb.Name = stem[:min(len(stem), 49)] + "-fork-" + strings.ToLower(rand.Text()[:8])
	sb.SharedWith, sb.LastFailover = nil, warren.Failover{}
	sb.ForkedFrom, sb.CreatedAt, sb.UpdatedAt, sb.UpdatedBy = parent.ID, now, now, sb.CreatedBy
	sb.Status, sb.StatusMessage, sb.StoppedAt, sb.Paused, sb.Replicas = warren.SandboxProvisioning, "", nil, false, 0
	return catalog.Sandbox{Sandbox: sb, Epoch: 1, ColdBoot: parent.ColdBoot, Opaque: parent.Opaque, Held: parent.Held}
}
