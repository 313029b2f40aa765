package node

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/sandbox"
)

// Create commits a new sandbox. One that a warm pool has a clone for is ready at
// once, and takes that clone's id.
func (n *Node) Create(ctx context.Context, sb sandbox.Record) (sandbox.Record, error) {
	if err := n.admits(sb.Shape); err != nil {
		return sb, err
	}
	if clone := n.takeWarm(ctx, sb); clone != nil {
		records, err := n.Commit(ctx, clone)
		if err != nil {
			return sb, err
		}
		return records[0], nil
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

// admits says whether the node would take one more sandbox now.
func (n *Node) admits(shape warren.Shape) error {
	if self := n.cfg.Catalog.Member(n.cfg.Catalog.Self()); self.Cordoned {
		return warren.Errorf(warren.ErrNoCapacity, "node %s is cordoned", self.Name)
	}
	return n.Room(shape)
}

// Room says whether a machine could start now.
func (n *Node) Room(shape warren.Shape) error { return n.ledger.Room("", shape) }

func (n *Node) takeWarm(ctx context.Context, sb sandbox.Record) *reconcile.PendingVM {
	// A clone that is already running has its devices.
	if sb.ColdBoot || sb.HasStorage() {
		return nil
	}
	clone := n.pools.Take(sb.SnapshotID)
	if clone == nil {
		return nil
	}
	err := n.ledger.Admit(clone.Sandbox.ID, sb.Shape)
	if err == nil {
		err = clone.Assign(ctx, sb)
	}
	if err != nil {
		n.cfg.Log.Warn("take a clone from a warm pool", "snapshot", sb.SnapshotID, "error", err)
		clone.Discard()
		return nil
	}
	return clone
}

// poolShare spreads a blueprint's pool over the nodes that hold its snapshot.
func (n *Node) poolShare(s catalog.Snapshot) int {
	cat := n.cfg.Catalog
	if !cat.Clustered() {
		return s.Blueprint.Pool
	}
	nodes := slices.DeleteFunc(cat.Present(s.Holders), func(name string) bool { return cat.Member(name).Cordoned })
	return placement.PoolShare(cat.Self(), s.ID, nodes, s.Blueprint.Pool)
}

// Warm counts this node's clones in a snapshot's pool.
func (n *Node) Warm(snapshotID string) int { return n.pools.Warm(snapshotID) }

func (n *Node) startWarm(ctx context.Context, snapshot catalog.Snapshot) (*reconcile.PendingVM, error) {
	c, err := n.snapshots.Capture(ctx, snapshot, true)
	if err != nil {
		return nil, err
	}
	spec := sandbox.Spec{Name: "warm", SnapshotID: snapshot.ID, Shape: snapshot.MemoryShape(), Persistent: true}
	sb := sandbox.New(uuid.NewString(), spec, n.cfg.Catalog.Self(), snapshot.CreatedBy, time.Now().UTC())
	return n.StartPending(ctx, sb, c.Root(), c)
}

// Fork makes count clones of a sandbox as it is now, all or none. child describes
// each, from the parent's record of that moment.
func (n *Node) Fork(
	ctx context.Context, parent sandbox.Record, count int, child func(parent sandbox.Record) sandbox.Record,
) (_ []sandbox.Record, err error) {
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
	c, record, err := n.CaptureForFork(ctx, parent.ID)
	if err != nil {
		return nil, err
	}
	defer c.Remove()
	if err := n.captures.MergeDiffIfLarge(ctx, c, count); err != nil {
		return nil, n.ledger.Explain(err)
	}

	clones := make([]*reconcile.PendingVM, count)
	starts, starting := errgroup.WithContext(ctx)
	starts.SetLimit(runtime.NumCPU())
	for i, id := range ids {
		starts.Go(func() (err error) {
			if err := context.Cause(starting); err != nil {
				return err
			}
			sb := child(record)
			sb.ID = id
			clones[i], err = n.StartPending(starting, sb, c.Root(), c)
			if err != nil {
				return err
			}
			return n.cfg.Faults.Check("child")
		})
	}
	if err := starts.Wait(); err != nil {
		for _, s := range slices.DeleteFunc(clones, func(s *reconcile.PendingVM) bool { return s == nil }) {
			s.Discard()
		}
		return nil, err
	}
	return n.Commit(ctx, clones...)
}
