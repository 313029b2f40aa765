package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/sandbox"
)

const callCreate = "create/1"

// created has the catalog's index from after the commit, for the node that asked to catch up to.
type created struct {
	Sandbox catalog.StoredSandbox `json:"sandbox"`
	Index   uint64                `json:"index"`
}

// createForPeer answers another node's offer of a new sandbox.
func (c *Control) createForPeer(ctx context.Context, offered catalog.StoredSandbox) (created, error) {
	sb, err := c.createHere(ctx, offered.Record())
	return created{Sandbox: c.catalog.Encode(sb), Index: c.catalog.Index()}, err
}

func (c *Control) createHere(ctx context.Context, sb sandbox.Record) (sandbox.Record, error) {
	sb.Node = c.catalog.Self()
	return c.node.Create(ctx, sb)
}

// place offers a new sandbox to one node after another, until one takes it. Each has the last word.
func (c *Control) place(ctx context.Context, sb sandbox.Record, only string) (sandbox.Record, error) {
	want := placement.WantOf(c.catalog, sb)
	if want.Node = only; !c.catalog.Clustered() {
		// A lone node's own refusal says more.
		want.Shape, want.Needs = warren.Shape{}, catalog.Platform{}
	} else if err := c.cluster.CheckSource(sb.SnapshotID); err != nil {
		return sb, err
	}
	nodes, done, err := c.cluster.Place(want)
	if err != nil {
		return sb, err
	}
	defer done()
	if len(nodes) > 1 || nodes[0] != c.catalog.Self() {
		sb.Ticket = rand.Text()[:13]
	}
	silent := false
	for _, node := range nodes {
		var made sandbox.Record
		if made, err = c.offerTo(ctx, node, sb); err == nil {
			return made, nil
		}
		done()
		silent = silent || errors.Is(err, peer.ErrNoAnswer)
		_, unreached := errors.AsType[peer.Unreached](err)
		if !unreached && !errors.Is(err, warren.ErrNoCapacity) && sb.Ticket != "" {
			// It, or a node that was asked before, may have made it after all.
			if settled := c.catalog.Barrier(context.WithoutCancel(ctx)); settled != nil {
				break
			} else if made, missing := c.catalog.SandboxPlacedWith(sb.Ticket); missing == nil {
				return made, nil
			}
		}
		if ctx.Err() != nil || !errors.Is(err, warren.ErrNoCapacity) && !errors.Is(err, warren.ErrUnavailable) && !errors.Is(err, peer.ErrNoAnswer) {
			break
		}
	}
	if silent {
		// This has no class, so that it isn't sent again.
		return sb, fmt.Errorf("a node didn't answer, and may yet make the sandbox; look before you try again; the last said: %s", err.Error())
	}
	return sb, err
}

func (c *Control) offerTo(ctx context.Context, node string, sb sandbox.Record) (sandbox.Record, error) {
	if node == c.catalog.Self() {
		return c.createHere(ctx, sb)
	}
	// A caller that leaves must not leave a sandbox that nobody knows of.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	made, err := peer.Call[created](ctx, c.cluster.Calls, node, callCreate, c.catalog.Encode(sb))
	if err == nil && c.catalog.WaitForIndex(ctx, made.Index) != nil {
		err = catalog.ErrInDoubt
	}
	return made.Sandbox.Record(), err
}

// wait is [Node.Wait] for a sandbox on any node.
func (c *Control) wait(ctx context.Context, id string) (sandbox.Record, error) {
	for {
		sb, err := c.catalog.AwaitSandbox(ctx, id, func(sb sandbox.Record) bool {
			return sb.Node == c.catalog.Self() || !c.cluster.Answers(sb.Node) || sb.Ready() || sb.Resting() && !sb.Migrating() && !sb.Contents.Remote || sb.Phase == sandbox.Failed
		})
		switch {
		case err != nil, sb.Node != c.catalog.Self() && sb.Ready():
			return sb, err
		case sb.Node == c.catalog.Self():
			if sb, err = c.node.Wait(ctx, id); !errors.Is(err, reconcile.ErrMoved) {
				return sb, err
			}
		case sb.Phase == sandbox.Failed:
			return sb, warren.Errorf(warren.ErrBootFailed, "%s", sb.Message)
		case sb.Resting():
			return sb, nil
		case !c.cluster.Movable(sb):
			return sb, c.errUnreachable(sb)
		default:
			// Its node went while it started.
			if _, err := c.cluster.Reschedule(ctx, sb, true); err != nil {
				if now, _ := c.catalog.Sandbox(id); now.Revision == sb.Revision {
					return sb, c.errUnreachable(sb)
				}
			}
		}
	}
}

// MoveSandbox hands one of this node's sandboxes to another node, or with "" to the best, and returns it once it has settled there.
func (c *Control) MoveSandbox(ctx context.Context, caller Caller, ref, node string) (warren.Sandbox, error) {
	find := c.ownSandbox
	if caller.admin() {
		find = c.findSandbox
	}
	sb, err := find(caller, ref)
	if err != nil {
		return warren.Sandbox{}, err
	}
	if sb.Node == node {
		return c.seenBy(caller, sb), nil
	}
	if err := c.node.Move(ctx, sb.ID, node); err != nil {
		return warren.Sandbox{}, err
	}
	moved, err := c.wait(ctx, sb.ID)
	if moved.Phase == sandbox.Failed && sb.Phase == sandbox.Failed {
		err = nil
	} else if errors.Is(err, warren.ErrUnavailable) {
		// That class would say that nothing was done.
		err = fmt.Errorf("the sandbox was moved, and then: %s", err.Error())
	}
	return c.seenBy(caller, moved), err
}
