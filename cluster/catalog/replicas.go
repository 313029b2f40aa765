package catalog

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

// defaultReplicas holds unless some node has a setting.
const defaultReplicas = 2

// Present returns those of the nodes that are neither lost nor removed.
func (c *Catalog) Present(nodes []string) []string {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(nodes), func(name string) bool { return name != c.node && !c.state.nodes.rows[name].Present() })
}

// Replicas is how many replicas there should be: the highest setting of any node, and no more than there are nodes.
func (c *Catalog) Replicas(throwaway bool) int {
	if throwaway {
		return 1
	}
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	setting, nodes := 0, 0
	for _, n := range c.state.nodes.rows {
		if !n.Removed {
			setting = max(setting, n.Replicas)
			nodes++
		}
	}
	return max(min(cmp.Or(setting, defaultReplicas), nodes), 1)
}

// ReplicasOf is [Catalog.Replicas] for a sandbox. One that can fail over needs a replica besides its owner's.
func (c *Catalog) ReplicasOf(sb sandbox.Record) int {
	if sb.HasFailover() && c.Clustered() {
		return max(c.Replicas(false), 2)
	}
	return c.Replicas(sb.Throwaway || !sb.Persistent)
}

// Checkpoint returns the newest replica that would outlast the sandbox's owner.
func (c *Catalog) Checkpoint(sb sandbox.Record) (sandbox.Replica, bool) {
	for _, replica := range sb.Replicas {
		if slices.ContainsFunc(c.Present(replica.Holders), func(name string) bool { return name != sb.Node }) {
			return replica, true
		}
	}
	return sandbox.Replica{}, false
}

// HandOver commits a change of owner. A suspended sandbox is resumed, if the event asks for that, only within its
// user's quota. Doing so in the same commit adds it to the node's load before the next sandbox is placed.
func (c *Catalog) HandOver(ctx context.Context, id string, event sandbox.HandOver) (sandbox.Record, error) {
	return c.ChangeSandbox(ctx, id, func(sb sandbox.Record) (sandbox.Event, error) {
		if sb.Epoch == event.Epoch && sb.InSync() && len(c.Present(sb.Replicas[0].Holders)) == 0 {
			return nil, warren.Errorf(warren.ErrUnavailable, "no node that is present has a copy of sandbox %q", sb.Name)
		}
		allowed := event
		allowed.Resume = event.Resume && c.quotaAllows(sb, event)
		return allowed, nil
	})
}

// FailOver commits a failover, unless the sandbox has changed at all since it was seen. It resumes as [Catalog.HandOver] does.
func (c *Catalog) FailOver(ctx context.Context, seen sandbox.Record, event sandbox.FailOver) error {
	_, err := c.ChangeSandbox(ctx, seen.ID, func(sb sandbox.Record) (sandbox.Event, error) {
		if sb.Revision != seen.Revision {
			return nil, nil
		}
		allowed := event
		allowed.Resume = event.Resume && c.quotaAllows(sb, event)
		return allowed, nil
	})
	return err
}

// quotaAllows reports whether a sandbox's user has room for what an event would make of it.
func (c *Catalog) quotaAllows(sb sandbox.Record, event sandbox.Event) bool {
	after, err := sandbox.Apply(sb, event, time.Now())
	if err != nil {
		return false
	}
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.allowSandbox(encodeSandbox(sb, FormatVersion), encodeSandbox(after, FormatVersion)) == nil
}
