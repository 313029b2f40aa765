package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/node/sandbox"
)

const (
	callReceive = "receive/1"
	// A drain moves that many sandboxes at once, and tries again after drainEvery.
	movesAtOnce = 4
	drainEvery  = 2 * time.Second
	// afterStuck is how long one that was paused, and then couldn't be moved, is left to run.
	afterStuck = time.Minute
	// moveTries bounds the nodes that one move asks.
	moveTries = 3
)

// receive gets what this node would need to take a sandbox over, as far as that exists yet.
func (n *Node) receive(ctx context.Context, id string) (none struct{}, _ error) {
	sb, err := n.cfg.Catalog.Sandbox(id)
	if err != nil {
		return none, err
	}
	if !sb.Resting() || sb.Leaving || sb.Suspended() {
		if err := n.welcomes(sb.Shape); err != nil {
			return none, err
		}
	}
	snapshot, err := n.cfg.Catalog.Snapshot(sb.SnapshotID)
	if err != nil {
		return none, err
	}
	_, release, err := n.snapshots.Image(ctx, snapshot)
	if err != nil {
		return none, err
	}
	if release(); sb.Whole() {
		_, err = n.keeper.Fetch(ctx, sb)
	}
	if err != nil || !sb.Leaving {
		return none, err
	}
	return none, n.reserve(sb)
}

// reserve holds room for a sandbox that is on its way, until it has gone somewhere or stays where it was.
func (n *Node) reserve(sb catalog.Sandbox) error {
	if err := n.ledger.Admit(sb.ID, sb.Shape); err != nil {
		return err
	}
	go func() {
		cat := n.cfg.Catalog
		if now, _ := cat.AwaitSandbox(context.Background(), sb.ID, func(now catalog.Sandbox) bool { return !now.Leaving }); now.Node != cat.Node() {
			n.ledger.Release(sb.ID)
		}
	}()
	return nil
}

// Move hands a sandbox of this node's to another, or with "" to the best. One that runs is paused
// on the way, and if the move fails it runs on here.
func (n *Node) Move(ctx context.Context, id, to string) error {
	_, err := n.move(ctx, id, to)
	return err
}

func (n *Node) move(ctx context.Context, id, to string) (disturbed bool, err error) {
	if _, busy := n.moving.LoadOrStore(id, true); busy {
		return false, warren.Errorf(warren.ErrConflict, "the sandbox is already being moved")
	}
	defer n.moving.Delete(id)
	sb, err := n.cfg.Catalog.Sandbox(id)
	if sb.Status == warren.SandboxProvisioning {
		if sb, err = n.Wait(ctx, id); sb.Status == warren.SandboxFailed {
			err = nil
		}
	}
	if err != nil {
		return false, err
	}
	// The image goes first, so that a sandbox is paused only for what is its own.
	target, err := n.offer(ctx, sb, to)
	if err != nil {
		return false, err
	}
	defer func() {
		if err != nil && n.Stay(context.WithoutCancel(ctx), id) != nil {
			signal(n.stirred)
		}
	}()
	if sb, err = n.Leave(ctx, id); err != nil {
		return true, err
	}
	if err := n.cfg.Faults.Check("left"); err != nil {
		return true, err
	}
	if _, err = n.offer(ctx, sb, target); err != nil && to == "" {
		target, err = n.offer(ctx, sb, "")
	}
	if err == nil {
		_, err = n.cfg.Catalog.HandOver(ctx, sb, target)
	}
	return true, err
}

// offer returns the first node to have got what it needs to take a sandbox.
func (n *Node) offer(ctx context.Context, sb catalog.Sandbox, to string) (string, error) {
	want := placement.WantOf(n.cfg.Catalog, sb)
	if want.Node, want.Not = to, n.cfg.Catalog.Node(); !sb.Whole() && (!want.Resting || sb.Saved != "" || sb.Pausing) {
		want.Needs = n.MemoryNeeds(sb.ID)
	}
	nodes, done, err := n.cfg.Cluster.Place(want)
	if err != nil {
		return "", err
	}
	defer done()
	for _, node := range nodes[:min(len(nodes), moveTries)] {
		if _, err = peer.Call[struct{}](ctx, n.cfg.Cluster.Calls, node, callReceive, sb.ID); err == nil {
			return node, nil
		}
		err = fmt.Errorf("node %s can't take it: %w", node, err)
	}
	return "", err
}

// attend follows the cluster until ctx ends, and drains the node when that is asked.
func (n *Node) attend(ctx context.Context) {
	cat, rests := n.cfg.Catalog, &sync.Map{}
	for ctx.Err() == nil {
		var again <-chan time.Time
		n.Review()
		for _, sb := range cat.SandboxesOn(cat.Node()) {
			if _, moving := n.moving.Load(sb.ID); sb.Leaving && !moving && n.Stay(ctx, sb.ID) != nil {
				again = time.After(drainEvery)
			}
		}
		if cat.Member(cat.Node()).Draining {
			n.drain(ctx, rests)
			again = time.After(drainEvery)
		} else {
			rests.Clear()
		}
		select {
		case <-n.stirred:
		case <-again:
		case <-ctx.Done():
		}
	}
}

// rest is why a sandbox is left alone until then.
type rest struct {
	why   error
	until time.Time
}

// drain tries once to move each sandbox, and records what is in the way.
func (n *Node) drain(ctx context.Context, rests *sync.Map) {
	cat := n.cfg.Catalog
	var moves errgroup.Group
	moves.SetLimit(movesAtOnce)
	all := cat.SandboxesOn(cat.Node())
	errs := make([]error, len(all))
	for i, sb := range all {
		moves.Go(func() error {
			errs[i] = n.evacuate(ctx, sb, rests)
			return nil
		})
	}
	_ = moves.Wait()
	stuck := ""
	if err := cmp.Or(errs...); err != nil {
		stuck = err.Error()
	}
	// The next round tries again.
	_, _ = cat.UpdateNode(ctx, cat.Node(), func(self *catalog.Node) error {
		// Each commit wakes every node, so one reason gives way to another only now and then.
		if self.Draining && ctx.Err() == nil && (self.Stuck == "" || stuck == "" || time.Since(n.toldStuck) > 5*drainEvery) {
			n.toldStuck = time.Now()
			self.Stuck = stuck[:min(len(stuck), 1000)]
		}
		return nil
	})
}

func (n *Node) evacuate(ctx context.Context, sb catalog.Sandbox, rests *sync.Map) error {
	if last, ok := rests.Load(sb.ID); ok && time.Now().Before(last.(rest).until) {
		return last.(rest).why
	} else if sb.Status == warren.SandboxDeleting || !n.cfg.Catalog.Member(sb.Node).Draining {
		return nil
	}
	disturbed, err := n.move(ctx, sb.ID, "")
	if err == nil || errors.Is(err, warren.ErrNotFound) || errors.Is(err, sandbox.ErrMoved) {
		return nil
	}
	if err = fmt.Errorf("sandbox %s can't be moved: %w", sb.ID, err); disturbed {
		rests.Store(sb.ID, rest{err, time.Now().Add(afterStuck)})
	}
	return err
}
