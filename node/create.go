package node

import (
	"context"
	"runtime"
	"slices"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/node/sandbox"
)

// Create commits a new sandbox. One that a warm pool has a clone for is ready at
// once, and takes that clone's id.
func (n *Node) Create(ctx context.Context, sb catalog.Sandbox) (catalog.Sandbox, error) {
	if err := n.welcomes(sb.Shape); err != nil {
		return sb, err
	}
	if spare := n.takeWarm(ctx, sb); spare != nil {
		records, err := n.Enter(ctx, spare)
		return records[0], err
	}
	// With the room held from here, a burst is refused before anything is committed.
	err := n.ledger.Admit(sb.ID, sb.Shape)
	if err == nil {
		if err = n.cfg.Catalog.CreateSandbox(ctx, sb); err != nil {
			n.ledger.Release(sb.ID)
		}
	}
	return sb, err
}

// welcomes says whether the node would take one more sandbox now.
func (n *Node) welcomes(shape warren.Shape) error {
	if self := n.cfg.Catalog.Member(n.cfg.Catalog.Node()); self.Cordoned {
		return warren.Errorf(warren.ErrNoCapacity, "node %s is cordoned", self.Name)
	}
	return n.Room(shape)
}

// Room says whether a machine could start now.
func (n *Node) Room(shape warren.Shape) error { return n.ledger.Room("", shape) }

func (n *Node) takeWarm(ctx context.Context, sb catalog.Sandbox) *sandbox.Spare {
	if sb.ColdBoot {
		return nil
	}
	spare := n.pools.Take(sb.SnapshotID)
	if spare == nil {
		return nil
	}
	err := n.ledger.Admit(spare.Sandbox.ID, sb.Shape)
	if err == nil {
		err = spare.Become(ctx, sb)
	}
	if err != nil {
		n.cfg.Log.Warn("take a clone from a warm pool", "snapshot", sb.SnapshotID, "error", err)
		spare.Discard()
		return nil
	}
	return spare
}

// poolShare spreads a blueprint's pool over the nodes that hold its snapshot.
func (n *Node) poolShare(s catalog.Snapshot) int {
	cat := n.cfg.Catalog
	if !cat.Clustered() {
		return s.Blueprint.Pool
	}
	nodes := slices.DeleteFunc(cat.Present(s.Holders), func(name string) bool { return cat.Member(name).Cordoned })
	return placement.PoolShare(cat.Node(), s.ID, nodes, s.Blueprint.Pool)
}

// Warm counts this node's clones in a snapshot's pool.
func (n *Node) Warm(snapshotID string) int { return n.pools.Warm(snapshotID) }

func (n *Node) startWarm(ctx context.Context, snapshot catalog.Snapshot) (*sandbox.Spare, error) {
	c, err := n.snapshots.Capture(ctx, snapshot, true)
	if err != nil {
		return nil, err
	}
	sb := warren.Sandbox{ID: uuid.NewString(), Name: "warm", Shape: snapshot.MemoryShape(), Persistent: true}
	sb.SnapshotID, sb.CreatedBy = snapshot.ID, snapshot.CreatedBy
	return n.Spare(ctx, catalog.Sandbox{Sandbox: sb, Epoch: 1}, c.Root(), c)
}

// Fork makes count clones of a sandbox as it is now, all or none. child describes
// each, from the parent's record of that moment.
func (n *Node) Fork(ctx context.Context, parent warren.Sandbox, count int, child func(parent catalog.Sandbox) catalog.Sandbox) (_ []catalog.Sandbox, err error) {
	// A fork that can't fit is refused before the parent is disturbed.
	ids := make([]string, count)
	defer func() {
		for _, id := range ids {
			if err != nil {
				n.ledger.Release(id)
			}
		}
	}()
	for i := range ids {
		ids[i] = uuid.NewString()
		if err := n.ledger.Admit(ids[i], parent.Shape); err != nil {
			return nil, err
		}
	}
	c, record, err := n.Capture(ctx, parent.ID, true)
	if err != nil {
		return nil, err
	}
	defer c.Remove()
	if err := n.captures.MergeDiffIfLarge(ctx, c, count); err != nil {
		return nil, n.ledger.Explain(err)
	}

	spares := make([]*sandbox.Spare, count)
	starts, starting := errgroup.WithContext(ctx)
	starts.SetLimit(runtime.NumCPU())
	for i, id := range ids {
		starts.Go(func() (err error) {
			if err := context.Cause(starting); err != nil {
				return err
			}
			sb := child(record)
			sb.ID = id
			spares[i], err = n.Spare(starting, sb, c.Root(), c)
			if err != nil {
				return err
			}
			return n.cfg.Faults.Check("child")
		})
	}
	if err := starts.Wait(); err != nil {
		for _, s := range slices.DeleteFunc(spares, func(s *sandbox.Spare) bool { return s == nil }) {
			s.Discard()
		}
		return nil, err
	}
	return n.Enter(ctx, spares...)
}
