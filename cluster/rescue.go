package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
)

// rescue does what can be done for a sandbox whose owner is lost.
func (c *Cluster) rescue(ctx context.Context, sb catalog.Sandbox) error {
	checkpoint, safe := c.Catalog.Checkpoint(sb)
	switch sb.Lull(); {
	case sb.Status == warren.SandboxDeleting:
		return c.Catalog.DeleteSandbox(ctx, sb.ID)
	case c.Movable(sb) && sb.Suspended():
		return c.resumeElsewhere(ctx, sb)
	case c.Movable(sb):
		_, err := c.Rehome(ctx, sb, !sb.Resting())
		return err
	case !safe || sb.FailoverCheckpointSeconds == 0 || c.Catalog.Member(sb.Node).Awaited():
		return nil
	}
	want := placement.WantOf(c.Catalog, sb)
	want.Needs, want.CopyHolders, want.Not, want.Certain = checkpoint.Needs, checkpoint.Holders, sb.Node, true
	nodes, err := placement.Rank(c.Nodes(), want)
	if err != nil {
		return err
	}
	_, err = c.Catalog.UpdateSandbox(ctx, sb.ID, func(now *catalog.Sandbox) error {
		if now.Revision == sb.Revision {
			now.FailOver(nodes[0], checkpoint)
			c.Catalog.Rouse(now)
		}
		return nil
	})
	return err
}

// resumeElsewhere hands a suspended sandbox to a node that can run it. If none
// suits its memory, it goes at rest to one that could boot its disk.
func (c *Cluster) resumeElsewhere(ctx context.Context, sb catalog.Sandbox) error {
	node, err := c.nextHome(sb, true)
	if errors.Is(err, warren.ErrConflict) {
		_, err = c.Rehome(ctx, sb, false)
	} else if err == nil {
		_, err = c.Catalog.HandOver(ctx, sb, node, c.Catalog.Rouse)
	}
	return err
}

// Movable reports whether another node could take a sandbox up with nothing lost, and without its owner's help.
func (c *Cluster) Movable(sb catalog.Sandbox) bool {
	held, safe := c.Catalog.Checkpoint(sb)
	return (sb.Empty() || sb.Unborn() && c.CheckSource(sb.SnapshotID) == nil || safe && held.Whole) && sb.Status != warren.SandboxDeleting && !c.Catalog.Member(sb.Node).Awaited()
}

// CheckSource refuses, for now, a snapshot that only nodes which don't answer could supply.
func (c *Cluster) CheckSource(id string) error {
	s, _ := c.Catalog.Snapshot(id)
	away := slices.DeleteFunc(s.Holders, func(name string) bool { return c.Catalog.Member(name).Removed })
	if len(away) == 0 || s.DockerImage != "" && s.Capture == "" || slices.ContainsFunc(away, c.Answers) {
		return nil
	}
	return warren.Errorf(warren.ErrUnavailable, "snapshot %q is only on nodes that don't answer: %s", s.Name, strings.Join(away, ", "))
}

// Rehome hands a sandbox that has a whole copy, or nothing at all, to the best other node.
func (c *Cluster) Rehome(ctx context.Context, sb catalog.Sandbox, toRun bool) (catalog.Sandbox, error) {
	var edits []func(*catalog.Sandbox)
	if !toRun {
		sb.Lull()
		edits = append(edits, (*catalog.Sandbox).Lull)
	}
	node, err := c.nextHome(sb, toRun)
	if err != nil {
		return sb, err
	}
	return c.Catalog.HandOver(ctx, sb, node, edits...)
}

func (c *Cluster) nextHome(sb catalog.Sandbox, toRun bool) (string, error) {
	want := placement.WantOf(c.Catalog, sb)
	want.Not, want.Resting, want.Certain = sb.Node, want.Resting && !toRun, true
	nodes, err := placement.Rank(c.Nodes(), want)
	if err != nil && sb.Suspended() && !toRun {
		// A request to stop it needs no room.
		want.Resting = true
		nodes, err = placement.Rank(c.Nodes(), want)
	}
	if err != nil && want.Resting {
		// Its disk can still be booted there.
		want.Needs = catalog.Platform{}
		nodes, err = placement.Rank(c.Nodes(), want)
	}
	if err != nil {
		return "", err
	}
	return nodes[0], nil
}
