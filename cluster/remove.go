package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
)

// removeWait bounds how long a leader that is being removed has to hand that on.
const removeWait = 8 * time.Second

// Remove locks a node out for good, and revokes every join token. Without force it must hold nothing that is needed.
func (c *Cluster) Remove(ctx context.Context, name string, force bool) (err error) {
	if err := c.Catalog.Sync(ctx); err != nil {
		return err
	}
	if err := c.find(name); err != nil {
		return err
	}
	if !c.Catalog.Clustered() {
		return warren.Errorf(warren.ErrConflict, "node %s is the only one", name)
	}
	n := c.Candidate(name)
	if burden := c.Burden(name); burden != "" && !force && n.Up() {
		return warren.Errorf(warren.ErrConflict, "node %s is still needed: %s; first drain it, or force its removal", name, burden)
	} else if burden != "" && !force {
		return warren.Errorf(warren.ErrConflict,
			"node %s doesn't answer, and %s; bring it back, or force its removal and lose what only it has", name, burden)
	}
	if leader, _ := c.Catalog.Leader(); leader == name {
		// Offering the lead to a voter that is down holds up all writes, the undoing of the drain among them.
		if c.othersVote(name) && !c.Catalog.QuorumWithout(name) {
			return errNeeded(name)
		}
		// A drain hands the lead on.
		if err := c.Cordon(ctx, name, true, true); err != nil {
			return err
		}
		defer func() {
			if err != nil && !errors.Is(err, peer.ErrNoAnswer) {
				err = errors.Join(err, c.Cordon(context.WithoutCancel(ctx), name, n.Cordoned, n.Draining))
			}
		}()
	}
	leader, err := c.leaderBesides(ctx, name)
	if err != nil {
		return err
	} else if leader == c.Catalog.Self() {
		return c.removeAsLeader(ctx, name)
	}
	_, err = peer.Call[struct{}](ctx, c.Calls, leader, callRemove, name)
	return err
}

func (c *Cluster) othersVote(besides string) bool {
	for name, votes := range c.Catalog.Servers() {
		if votes && name != besides {
			return true
		}
	}
	return false
}

func errNeeded(name string) error {
	return warren.Errorf(warren.ErrConflict,
		"the cluster would have no quorum without node %s; first bring back or remove the nodes that are down", name)
}

func (c *Cluster) leaderBesides(ctx context.Context, name string) (leader string, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, removeWait, errNeeded(name))
	defer cancel()
	err := c.Catalog.Await(ctx, func() bool {
		leader, _ = c.Catalog.Leader()
		return leader != "" && leader != name
	})
	return leader, err
}

// removeAsLeader is the leader's part. A node loses its vote before it is locked out, and only if the rest can do without that.
func (c *Cluster) removeAsLeader(ctx context.Context, name string) error {
	c.membershipChange.Lock()
	defer c.membershipChange.Unlock()
	term, leading := c.Catalog.Leading()
	if !leading || name == c.Catalog.Self() {
		return warren.Errorf(warren.ErrUnavailable, "the cluster's leader has just changed; try again")
	}
	if c.Catalog.Servers()[name] {
		if !c.Catalog.QuorumWithout(name) {
			return errNeeded(name)
		} else if err := c.Catalog.AddServer(name, false); err != nil {
			return warren.Errorf(warren.ErrUnavailable, "take the vote of node %s: %w", name, err)
		}
	}
	ctx = catalog.InTerm(ctx, term)
	_, err := c.Catalog.UpdateCluster(ctx, func(record *catalog.Cluster) error {
		record.Tokens = nil
		return nil
	})
	if err != nil {
		return err
	}
	_, err = c.Catalog.UpdateNode(ctx, name, func(n *catalog.Node) error {
		n.Removed = true
		return nil
	})
	return err
}
