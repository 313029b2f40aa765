package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
)

// steward does the leader's duties: it seats nodes, finds those that are lost, and rescues what they owned.
func (c *Cluster) steward() {
	term, leading := c.Catalog.Leading()
	if !leading {
		return
	}
	// Until then, a new leader's catalog may be behind.
	if index, err := c.Catalog.Confirm(c.ctx); cmp.Or(err, c.Catalog.Reach(c.ctx, index)) != nil {
		return
	}
	errs := []error{c.reseat()}
	for _, n := range c.Catalog.Members() {
		errs = append(errs, c.expire(term, n))
		if !n.Lost {
			continue
		}
		for _, sb := range c.Catalog.SandboxesOn(n.Name) {
			if err := c.rescue(c.ctx, sb); errors.Is(err, catalog.ErrNoQuorum) {
				return
			}
		}
		errs = append(errs, c.failBuilds(n.Name))
	}
	if err := errors.Join(errs...); err != nil && c.ctx.Err() == nil {
		c.cfg.Log.Warn("lead the cluster", "error", err)
	}
}

func (c *Cluster) reseat() error {
	c.seating.Lock()
	defer c.seating.Unlock()
	change, due := placement.NextSeat(c.Nodes(), c.Catalog.Seats(), c.Catalog.Node())
	var err error
	switch {
	case !due:
		return nil
	case change.Lead:
		return c.Catalog.Abdicate(change.Node)
	case change.Seated:
		err = c.Catalog.Seat(change.Node, change.Voter)
	default:
		err = c.Catalog.Unseat(change.Node)
	}
	if err == nil {
		c.cfg.Log.Info("changed a node's seat", "node", change.Node, "seated", change.Seated, "voter", change.Voter)
		signal(c.duties)
	}
	return err
}

// abdicate hands the lead to any other voter that is up.
func (c *Cluster) abdicate() {
	if _, leading := c.Catalog.Leading(); !leading {
		return
	}
	for name, votes := range c.Catalog.Seats() {
		if votes && name != c.Catalog.Node() && c.Node(name).Up() {
			_ = c.Catalog.Abdicate(name)
			return
		}
	}
}

func (c *Cluster) failBuilds(builder string) (err error) {
	for _, s := range c.Catalog.SnapshotsBuilding(builder) {
		_, failed := c.Catalog.UpdateSnapshot(c.ctx, s.ID, func(s *catalog.Snapshot) error {
			if s.Status == warren.SnapshotBuilding {
				s.Status, s.StatusMessage = warren.SnapshotFailed, fmt.Sprintf("node %s was lost while it made the snapshot; make it again", builder)
			}
			return nil
		})
		err = errors.Join(err, failed)
	}
	return err
}

// rescue does what can be done for a sandbox whose owner is lost.
func (c *Cluster) rescue(ctx context.Context, sb catalog.Sandbox) error {
	checkpoint, safe := c.Catalog.Checkpoint(sb)
	switch {
	case sb.Status == warren.SandboxDeleting:
		return c.Catalog.DeleteSandbox(ctx, sb.ID)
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
		}
		return nil
	})
	return err
}

// Movable reports whether another node could take a sandbox up with nothing lost, and without its owner's help.
func (c *Cluster) Movable(sb catalog.Sandbox) bool {
	held, safe := c.Catalog.Checkpoint(sb)
	return (sb.Empty() || sb.Unborn() || safe && held.Whole) && sb.Status != warren.SandboxDeleting && !c.Catalog.Member(sb.Node).Awaited()
}

// Rehome hands a sandbox that has a whole copy, or nothing at all, to the best other node.
func (c *Cluster) Rehome(ctx context.Context, sb catalog.Sandbox, toRun bool) (catalog.Sandbox, error) {
	want := placement.WantOf(c.Catalog, sb)
	want.Not, want.Resting, want.Certain = sb.Node, want.Resting && !toRun, true
	nodes, err := placement.Rank(c.Nodes(), want)
	if err != nil && want.Resting {
		// Its disk can still be booted there.
		want.Needs = catalog.Platform{}
		nodes, err = placement.Rank(c.Nodes(), want)
	}
	if err != nil {
		return sb, err
	}
	return c.Catalog.HandOver(ctx, sb, nodes[0])
}
