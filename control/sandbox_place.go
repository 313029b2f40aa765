package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/sandbox"
)

const callCreate = "create/1"

// placer finds a node that takes a new sandbox.
type placer struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	node    placementNode
}

// placementNode is what [placer] needs of this node.
type placementNode interface {
	Create(context.Context, sandbox.Record) (sandbox.Record, error)
}

// created has the catalog's index from after the commit, for the node that asked to catch up to.
type created struct {
	Sandbox catalog.StoredSandbox `json:"sandbox"`
	Index   uint64                `json:"index"`
}

// createForPeer answers another node's offer of a new sandbox.
func (p *placer) createForPeer(ctx context.Context, offered catalog.StoredSandbox) (created, error) {
	sb, err := p.createHere(ctx, offered.Record())
	return created{Sandbox: p.catalog.Encode(sb), Index: p.catalog.Index()}, err
}

func (p *placer) createHere(ctx context.Context, sb sandbox.Record) (sandbox.Record, error) {
	sb.Node = p.catalog.Self()
	return p.node.Create(ctx, sb)
}

// place offers a new sandbox to one node after another, until one takes it. Each has the last word.
func (p *placer) place(ctx context.Context, sb sandbox.Record, only string) (sandbox.Record, error) {
	want := placement.WantOf(p.catalog, sb)
	want.Node = only
	if !p.catalog.Clustered() {
		// A lone node's own refusal says more.
		want.Shape, want.Needs = warren.Shape{}, catalog.Platform{}
	} else if err := p.cluster.CheckSource(sb.SnapshotID); err != nil {
		return sb, err
	}
	nodes, done, err := p.cluster.Place(want)
	if err != nil {
		return sb, err
	}
	defer done()
	if len(nodes) > 1 || nodes[0] != p.catalog.Self() {
		sb.Ticket = rand.Text()[:13]
	}
	silent := false
	for _, node := range nodes {
		var made sandbox.Record
		made, err = p.offerTo(ctx, node, sb)
		if err == nil {
			return made, nil
		}
		done()
		silent = silent || errors.Is(err, peer.ErrNoAnswer)
		_, unreached := errors.AsType[peer.Unreached](err)
		if !unreached && !errors.Is(err, warren.ErrNoCapacity) && sb.Ticket != "" {
			// It, or a node that was asked before, may have made it after all.
			if settled := p.catalog.Barrier(context.WithoutCancel(ctx)); settled != nil {
				break
			} else if made, missing := p.catalog.SandboxPlacedWith(sb.Ticket); missing == nil {
				return made, nil
			}
		}
		tryNext := errors.Is(err, warren.ErrNoCapacity) || errors.Is(err, warren.ErrUnavailable) || errors.Is(err, peer.ErrNoAnswer)
		if ctx.Err() != nil || !tryNext {
			break
		}
	}
	if silent {
		// This has no class, so that it isn't sent again.
		return sb, fmt.Errorf("a node didn't answer, and may yet make the sandbox; look before you try again; the last said: %s", err.Error())
	}
	return sb, err
}

func (p *placer) offerTo(ctx context.Context, node string, sb sandbox.Record) (sandbox.Record, error) {
	if node == p.catalog.Self() {
		return p.createHere(ctx, sb)
	}
	// A caller that leaves must not leave a sandbox that nobody knows of.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	made, err := peer.Call[created](ctx, p.cluster.Calls, node, callCreate, p.catalog.Encode(sb))
	if err == nil && p.catalog.WaitForIndex(ctx, made.Index) != nil {
		err = catalog.ErrInDoubt
	}
	return made.Sandbox.Record(), err
}
