package control

import (
	"context"
	"errors"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/sandbox"
)

// Owners is the one way to reach the node that owns a sandbox.
type Owners struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	node    ownerNode

	views *sandboxViews
}

// ownerNode is what [Owners] needs of this node.
type ownerNode interface {
	Room(warren.Shape) error
	Wait(ctx context.Context, id string) (sandbox.Record, error)
}

// Reach has a request for a sandbox served by its owner. If that is this node, it returns true and leaves the work to
// its caller. Otherwise it calls send with the owner's name, and once more if that node turns out to be unreachable.
//
// It waits out a move, and may commit a change of owner first: see [Owners.reassign].
// toStart says that the request needs the sandbox to run.
func (o *Owners) Reach(ctx context.Context, id string, toStart bool, send func(node string) error) (here bool, _ error) {
	unreachable := ""
	for {
		node, err := o.ensureOwner(ctx, id, toStart, unreachable)
		if err != nil {
			return false, err
		}
		if node == o.catalog.Self() {
			return true, nil
		}
		err = send(node)
		if _, unreached := errors.AsType[peer.Unreached](err); !unreached || unreachable != "" {
			return false, err
		}
		unreachable = node
	}
}

// ensureOwner gives a sandbox an owner that can serve it, if need be and if it can, and returns that node's name.
// unreachable is a node that has just been found not to answer, or empty.
func (o *Owners) ensureOwner(ctx context.Context, id string, toStart bool, unreachable string) (string, error) {
	self := o.catalog.Self()
	if sb := o.catalog.PeekSandbox(id); sb.Node == self && sb.Ready() {
		return self, nil
	}
	answers := func(sb sandbox.Record) bool { return sb.Node != unreachable && o.cluster.Answers(sb.Node) }
	sb, err := o.catalog.AwaitSandbox(ctx, id, func(sb sandbox.Record) bool { return !sb.Migrating() || !answers(sb) })
	if err != nil {
		return "", err
	}
	reassignErr := o.reassign(ctx, sb, answers(sb), toStart)

	sb, _ = o.catalog.Sandbox(id)
	switch {
	case sb.Node == self || !sb.Exists():
		return self, nil
	case answers(sb):
		return sb.Node, nil
	case reassignErr != nil:
		return "", warren.Errorf(warren.ErrUnavailable,
			"node %s doesn't answer, and sandbox %q can't go to another: %v", sb.Node, sb.Name, reassignErr)
	}
	return "", o.views.errUnreachable(sb)
}

// reassign commits a change of owner for a sandbox that can be moved, if its owner doesn't answer,
// or if its owner is this node and can't start it when that is wanted. Otherwise it does nothing.
func (o *Owners) reassign(ctx context.Context, sb sandbox.Record, ownerAnswers, toStart bool) error {
	if !ownerAnswers && o.cluster.Movable(sb) {
		_, err := o.cluster.Reschedule(ctx, sb, toStart)
		return err
	}
	ours := sb.Node == o.catalog.Self()
	if ours && toStart && sb.Resting() && sb.Portable() && o.catalog.Clustered() && o.cannotStartHere(sb) {
		// If no other can take it, this node says why it can't.
		_, _ = o.cluster.Reschedule(ctx, sb, true)
	}
	return nil
}

func (o *Owners) cannotStartHere(sb sandbox.Record) bool {
	self := o.cluster.Candidate(sb.Node)
	return self.Draining || o.node.Room(sb.Shape) != nil || self.Lacks(sb.Needs()) != ""
}

// wait returns a sandbox on any node once it runs, rests or has failed.
// If its node is lost while it starts, wait commits a change of owner with [Owners.reassign].
func (o *Owners) wait(ctx context.Context, id string) (sandbox.Record, error) {
	for {
		sb, err := o.catalog.AwaitSandbox(ctx, id, func(sb sandbox.Record) bool {
			atRest := sb.Resting() && !sb.Migrating() && !sb.Contents.Remote
			return sb.Node == o.catalog.Self() || !o.cluster.Answers(sb.Node) || sb.Ready() || atRest || sb.Phase == sandbox.Failed
		})
		switch {
		case err != nil:
			return sb, err
		case sb.Node != o.catalog.Self() && sb.Ready():
			return o.awaitMounts(ctx, sb)
		case sb.Node == o.catalog.Self():
			sb, err = o.node.Wait(ctx, id)
			if !errors.Is(err, reconcile.ErrMoved) {
				return sb, err
			}
		case sb.Phase == sandbox.Failed:
			return sb, warren.Errorf(warren.ErrBootFailed, "%s", sb.Message)
		case sb.Resting():
			return sb, nil
		case !o.cluster.Movable(sb):
			return sb, o.views.errUnreachable(sb)
		default:
			// Its node went while it started.
			if err := o.reassign(ctx, sb, false, true); err != nil {
				if now, _ := o.catalog.Sandbox(id); now.Revision == sb.Revision {
					return sb, o.views.errUnreachable(sb)
				}
			}
		}
	}
}

const callAwaitMounts = "mounts/1/await"

// awaitMounts returns a sandbox that is ready on another node once it has its mounts, which only that node can tell.
func (o *Owners) awaitMounts(ctx context.Context, sb sandbox.Record) (sandbox.Record, error) {
	if sb.Mounts == nil {
		return sb, nil
	}
	_, err := peer.Call[struct{}](ctx, o.cluster.Calls, sb.Node, callAwaitMounts, sb.ID)
	if ctx.Err() != nil {
		return sb, context.Cause(ctx)
	}
	return sb, err
}

func (o *Owners) awaitMountsForPeer(ctx context.Context, id string) (struct{}, error) {
	_, err := o.node.Wait(ctx, id)
	return struct{}{}, err
}
