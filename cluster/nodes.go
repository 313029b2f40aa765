package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/cluster/placement"
)

// Describe gives the cluster what it tells other nodes of this one.
func (c *Cluster) Describe(ctx context.Context, facts catalog.Facts, hints func() membership.Hints) {
	c.mu.Lock()
	c.facts, c.hints = facts, hints
	c.mu.Unlock()
	if id := c.network.Identity(); id.Joined() {
		// It is tried again if it fails.
		_ = c.register(ctx, id)
	}
}

// Advance says how far the node has got.
func (c *Cluster) Advance(stage membership.Stage) {
	c.mu.Lock()
	c.stage = max(c.stage, stage)
	c.mu.Unlock()
	c.gossip.Publish()
	c.changed()
}

func (c *Cluster) ownHints() membership.Hints {
	c.mu.Lock()
	hints, address, stage := c.hints, c.address, c.stage
	c.mu.Unlock()
	h := hints()
	h.Address = address
	h.Stage = stage
	h.Format = catalog.FormatVersion
	h.LowOnReserve = c.Catalog.LowOnReserve()
	if c.Catalog.Unreadable() != nil {
		h.Stage = membership.Outdated
	}
	return h
}

// Candidates describes every node, this one and removed ones too.
func (c *Cluster) Candidates() []placement.Candidate {
	self := c.Catalog.Self()
	nodes := placement.Gather(c.Catalog, c.gossip.Of)
	if i := slices.IndexFunc(nodes, func(n placement.Candidate) bool { return n.Name == self }); i >= 0 {
		nodes[i] = c.Candidate(self)
	} else {
		nodes = append(nodes, c.Candidate(self))
	}
	return nodes
}

// Candidate describes one. It has no name if the catalog doesn't know it.
func (c *Cluster) Candidate(name string) placement.Candidate {
	n := placement.Candidate{Node: c.Catalog.Member(name), Load: c.Catalog.Load(name)}
	n.Hints, n.Answers = c.gossip.Of(name)
	if name == c.Catalog.Self() {
		n.Hints, n.Answers = c.ownHints(), true
		c.mu.Lock()
		defer c.mu.Unlock()
		n.Name, n.Facts = name, c.facts
	}
	return n
}

// Answers reports whether a node is present, as far as this one can tell. It is quicker than [Cluster.Node].
func (c *Cluster) Answers(name string) bool {
	_, alive := c.gossip.Of(name)
	return name == c.Catalog.Self() || alive && len(c.Catalog.Present([]string{name})) > 0
}

// Place ranks the nodes for a new sandbox. It counts against the first until done, so that a burst spreads.
func (c *Cluster) Place(w placement.Want) (ranked []string, done func(), err error) {
	nodes := c.Candidates()
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range nodes {
		n, coming := &nodes[i], c.placing[nodes[i].Name]
		n.Load.VCPUs += coming.VCPUs
		n.Load.MemBytes += coming.MemBytes
		if mark := membership.Mark(w.SnapshotID); coming.Sandboxes > 0 && int64(n.Hints.Warm[mark]) <= coming.Sandboxes {
			n.Hints.Warm = nil
		}
	}
	if ranked, err = placement.Rank(nodes, w); err != nil {
		return nil, nil, err
	}
	count := func(times int64) {
		u := c.placing[ranked[0]]
		c.placing[ranked[0]] = warren.Usage{
			Sandboxes: u.Sandboxes + times,
			VCPUs:     u.VCPUs + times*int64(w.Shape.VCPUs),
			MemBytes:  u.MemBytes + times*w.Shape.MemBytes,
		}
	}
	count(1)
	return ranked, sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		count(-1)
	}), nil
}

func (c *Cluster) find(name string) error {
	if n := c.Candidate(name); n.Name == "" || n.Removed {
		return warren.Errorf(warren.ErrNotFound, "there is no node %.140q; `warren node ls` lists them", name)
	}
	return nil
}

// Cordon says whether a node takes new sandboxes, and whether it hands on those that it has.
func (c *Cluster) Cordon(ctx context.Context, name string, cordoned, draining bool) error {
	if err := c.find(name); err != nil {
		return err
	} else if draining && !c.Catalog.Clustered() {
		return warren.Errorf(warren.ErrConflict, "there is no other node to take what %s has", name)
	}
	_, err := c.Catalog.UpdateNode(ctx, name, func(n *catalog.Node) error {
		n.Cordoned = cordoned
		n.Draining = draining
		n.Stuck = ""
		return nil
	})
	return err
}

// Burden says what the cluster would miss without a node, or returns "".
func (c *Cluster) Burden(name string) string {
	if count := c.Catalog.Load(name).Sandboxes; count > 0 {
		return fmt.Sprintf("it owns sandboxes (%d)", count)
	}
	interpreters := c.Catalog.Interpreters()
	if slices.ContainsFunc(interpreters, func(i catalog.Interpreter) bool { return i.Node == name }) {
		return "it owns interpreters"
	}
	storage, short := placement.StorageAmong(c.Candidates()), 0
	delete(storage.Lasting, name)
	needed := func(holders []string, wanted int) {
		if slices.Contains(holders, name) && len(storage.Counted(holders)) < max(min(wanted, len(storage.Lasting)), 1) {
			short++
		}
	}
	for _, s := range c.Catalog.Snapshots() {
		if !s.Evicted {
			needed(s.Holders, c.Catalog.Replicas(s.Throwaway))
		}
	}
	for _, sb := range c.Catalog.SandboxesWithReplicas() {
		for _, held := range sb.Replicas {
			needed(held.Holders, c.Catalog.ReplicasOf(sb))
		}
	}
	for _, i := range interpreters {
		needed(i.Holders, c.Catalog.Replicas(false))
	}
	for _, v := range c.Catalog.Volumes() {
		if v.Editor == name {
			return "it has files of a volume that are yet to be saved"
		}
		needed(v.Newest().Holders, c.Catalog.Replicas(false))
	}
	if short > 0 {
		return fmt.Sprintf("it has copies that too few other nodes do (%d)", short)
	}
	return ""
}

// lowOnReserve names another node that follows the catalog, and has little room left for it.
func (c *Cluster) lowOnReserve() string {
	for _, name := range c.gossip.LowOnReserve() {
		if name != c.Catalog.Self() && c.Catalog.Member(name).Present() {
			return name
		}
	}
	return ""
}
