package cluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
)

// A node's lease lasts leaseLife from when it asked for it. The leader calls it lost
// only after lostAfter, which leaves time to cut its connections, and room for clocks' drift.
const (
	renewEvery = 2 * time.Second
	leaseLife  = 10 * time.Second
	lostAfter  = 15 * time.Second
)

// lease is this node's permission to run the sandboxes that can fail over.
type lease struct {
	until atomic.Int64
	// grantedIndex is the index of the last grant.
	grantedIndex uint64
	mu           sync.Mutex
	// watchers hear when it begins or ends.
	watchers map[*func()]bool
}

// Leased reports whether no other node can have taken over this one's sandboxes, unless its catalog says so.
func (c *Cluster) Leased() bool {
	return c.cfg.System.SinceBoot() < time.Duration(c.lease.until.Load()) || !c.Catalog.Clustered()
}

// WatchLease has watcher called soon after [Cluster.Leased] changes. It must be quick.
func (c *Cluster) WatchLease(watcher func()) (stop func()) {
	l := &c.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.watchers == nil {
		l.watchers = map[*func()]bool{}
	}
	l.watchers[&watcher] = true
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.watchers, &watcher)
	}
}

func (c *Cluster) watchLease() {
	held := false
	c.repeat(200*time.Millisecond, nil, func() {
		if held == c.Leased() {
			return
		}
		held = !held
		if !held {
			c.cfg.Log.Warn("the node's lease has run out, so its sandboxes that can fail over are cut off")
		}
		c.lease.mu.Lock()
		watchers := slices.Collect(maps.Keys(c.lease.watchers))
		c.lease.mu.Unlock()
		for _, watcher := range watchers {
			(*watcher)()
		}
	})
}

func (c *Cluster) keepLease() {
	for c.ctx.Err() == nil {
		leader, changed := c.Catalog.Leader()
		pause := renewEvery
		if leader != "" {
			if err := c.renew(leader); err != nil {
				pause /= 8
			}
		}
		select {
		case <-c.ctx.Done():
		case <-changed:
		case <-time.After(pause):
		}
	}
}

func (c *Cluster) renew(leader string) (err error) {
	ctx, cancel := context.WithTimeout(c.ctx, 2*renewEvery)
	defer cancel()
	// A node whose catalog is stuck must fall silent, so that it is found lost.
	if err := c.Catalog.WaitForIndex(ctx, c.lease.grantedIndex); err != nil {
		return err
	}
	asked := c.cfg.System.SinceBoot()
	var index uint64
	if leader == c.Catalog.Self() {
		index, err = c.grant(ctx, leader)
	} else {
		index, err = peer.Call[uint64](ctx, c.direct, leader, callLease, struct{}{})
	}
	if err != nil {
		return err
	}
	// With that index, the node knows of every sandbox that was taken from it.
	c.lease.grantedIndex = index
	if err := c.Catalog.WaitForIndex(ctx, index); err != nil {
		return err
	}
	c.lease.until.Store(int64(asked + leaseLife))
	return nil
}

// grants is the leader's record of others' leases.
type grants struct {
	mu   sync.Mutex
	term uint64
	// seen has when each node last asked. A new leader counts from when it first looks, and so waits out a whole lease.
	seen map[string]time.Time
	// expiring has the nodes whose loss is being committed.
	expiring map[string]bool
}

// lock returns with the record of that term.
func (g *grants) lock(term uint64) {
	g.mu.Lock()
	if term > g.term {
		g.term = term
		g.seen = map[string]time.Time{}
		g.expiring = map[string]bool{}
	}
}

func (c *Cluster) grant(ctx context.Context, node string) (uint64, error) {
	term, leading := c.Catalog.Leading()
	c.grants.lock(term)
	refused := !leading || c.grants.expiring[node]
	if !refused {
		c.grants.seen[node] = time.Now()
	}
	c.grants.mu.Unlock()
	if refused {
		return 0, catalog.ErrNoQuorum
	}
	index, err := c.Catalog.Confirm(ctx)
	if err != nil {
		return 0, err
	}
	if err := c.Catalog.WaitForIndex(ctx, index); err != nil {
		return 0, err
	}
	_, err = c.Catalog.UpdateNode(catalog.InTerm(ctx, term), node, func(n *catalog.Node) error {
		n.Lost = false
		if n.Removed {
			return peer.ErrRemoved
		}
		return nil
	})
	return c.Catalog.Index(), err
}

// expire commits the loss of a node whose lease has run out.
func (c *Cluster) expire(term uint64, node catalog.Node) error {
	g := &c.grants
	g.lock(term)
	if node.Lost || g.seen[node.Name].IsZero() {
		// A node of that name that joins later starts afresh.
		g.seen[node.Name] = time.Now()
	}
	overdue := time.Since(g.seen[node.Name]) > lostAfter && node.Name != c.Catalog.Self()
	g.expiring[node.Name] = overdue
	g.mu.Unlock()
	if !overdue {
		return nil
	}
	_, err := c.Catalog.UpdateNode(catalog.WaitForOutcome(catalog.InTerm(c.ctx, term)), node.Name, func(n *catalog.Node) error {
		n.Lost = n.Lost || n.Key == node.Key
		return nil
	})
	g.lock(term)
	defer g.mu.Unlock()
	delete(g.expiring, node.Name)
	return err
}
