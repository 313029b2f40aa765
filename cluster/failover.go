package cluster

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/sandbox"
)

// failover does what can be done for a sandbox whose owner is lost.
func (c *Cluster) failover(ctx context.Context, sb sandbox.Record) error {
	checkpoint, safe := c.Catalog.Checkpoint(sb)
	sb = sb.WithResumeCancelled(time.Now())
	switch {
	case sb.Deleting() && sb.Contents.UnsavedVolumes && c.Catalog.MayReturn(sb.Node):
		// Only its node can save them.
		return nil
	case sb.Deleting() && sb.Contents.UnsavedVolumes && safe && sb.HasFailover():
		// Another node saves them from the checkpoint.
	case sb.Deleting():
		return c.Catalog.DeleteSandbox(ctx, sb.ID)
	case c.Movable(sb) && sb.Suspended():
		return c.resumeElsewhere(ctx, sb)
	case c.Movable(sb):
		_, err := c.Reschedule(ctx, sb, !sb.Resting())
		return err
	case !safe || !sb.HasFailover() || c.Catalog.Member(sb.Node).PendingRejoin():
		return nil
	}
	want := placement.WantOf(c.Catalog, sb)
	want.Needs = checkpoint.Needs
	want.ReplicaHolders = checkpoint.Holders
	want.Not = sb.Node
	want.Certain = true
	nodes, err := placement.Rank(c.Candidates(), want)
	if err != nil {
		return err
	}
	return c.Catalog.FailOver(ctx, sb, sandbox.FailOver{To: nodes[0], Checkpoint: checkpoint, Resume: true})
}

// resumeElsewhere hands a suspended sandbox to a node that can run it. If none
// suits its memory, it goes at rest to one that could boot its disk.
func (c *Cluster) resumeElsewhere(ctx context.Context, sb sandbox.Record) error {
	node, err := c.nextHome(sb, true)
	if errors.Is(err, warren.ErrConflict) {
		_, err = c.Reschedule(ctx, sb, false)
		return err
	}
	if err != nil {
		return err
	}
	_, err = c.Catalog.HandOver(ctx, sb.ID, sandbox.HandOver{To: node, Epoch: sb.Epoch, Resume: true})
	return err
}

// Movable reports whether another node could take a sandbox up with nothing lost, and without its owner's help.
func (c *Cluster) Movable(sb sandbox.Record) bool {
	if sb.Deleting() || c.Catalog.Member(sb.Node).PendingRejoin() {
		return false
	}
	checkpoint, _ := c.Catalog.Checkpoint(sb)
	return checkpoint.UpToDate || sb.Empty() || sb.NeverStarted() && c.CheckSource(sb.SnapshotID) == nil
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

// Reschedule hands a sandbox that has an up-to-date replica, or nothing at all, to the best other node.
func (c *Cluster) Reschedule(ctx context.Context, sb sandbox.Record, toRun bool) (sandbox.Record, error) {
	if !toRun {
		sb = sb.WithResumeCancelled(time.Now())
	}
	node, err := c.nextHome(sb, toRun)
	if err != nil {
		return sb, err
	}
	return c.Catalog.HandOver(ctx, sb.ID, sandbox.HandOver{To: node, Epoch: sb.Epoch, StaySuspended: !toRun})
}

func (c *Cluster) nextHome(sb sandbox.Record, toRun bool) (string, error) {
	want := placement.WantOf(c.Catalog, sb)
	want.Not = sb.Node
	want.Resting = want.Resting && !toRun
	want.Certain = true
	nodes, err := placement.Rank(c.Candidates(), want)
	if err != nil && sb.Suspended() && !toRun {
		// A request to stop it needs no room.
		want.Resting = true
		nodes, err = placement.Rank(c.Candidates(), want)
	}
	if err != nil && want.Resting {
		// Its disk can still be booted there.
		want.Needs = catalog.Platform{}
		nodes, err = placement.Rank(c.Candidates(), want)
	}
	if err != nil {
		return "", err
	}
	return nodes[0], nil
}
