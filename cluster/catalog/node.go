package catalog

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/cpuid"
	"github.com/warren-sandbox/warren/sandbox"
)

// Node is a node's record. One that has never been in a cluster may have none.
type Node struct {
	Name string `json:"name"`
	// Key is the digest of the public key that it proves itself with. A restored catalog
	// has none for a node until that joins again.
	Key     string `json:"key,omitempty"`
	Address string `json:"address,omitempty"`
	Facts
	// DefaultOffer stands for the default snapshot that its assets and settings last made.
	DefaultOffer string `json:"default_offer,omitempty"`
	Cordoned     bool   `json:"cordoned,omitempty"`
	Draining     bool   `json:"draining,omitempty"`
	// Stuck says why a drain is not done.
	Stuck string `json:"stuck,omitempty"`
	// Unchecked says that the catalog was restored, and the node has yet to compare its files with that.
	Unchecked bool `json:"unchecked,omitempty"`
	// Lost says that its lease has run out. It gets no other until this is false again.
	Lost    bool `json:"lost,omitempty"`
	Removed bool `json:"removed,omitempty"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

// Facts are what a node says of itself at each start.
type Facts struct {
	Version    string            `json:"version"`
	VMM        string            `json:"vmm"`
	VMMVersion string            `json:"vmm_version"`
	Offers     Platform          `json:"offers"`
	Labels     map[string]string `json:"labels,omitempty"`
	// Older are the releases that it can resume besides the one that it offers.
	Older []OlderRelease `json:"older,omitempty" since:"8"`
	// Host is the largest machine that it can run, and Most what all of them may have together.
	Host warren.Shape `json:"host"`
	Most warren.Shape `json:"most"`
	// Replicas is its setting, or zero if it has none.
	Replicas int `json:"replicas,omitempty"`
}

// ReleasesSince is the cluster version from which nodes list their older releases, and compare CPUID.
const ReleasesSince = 8

// OlderRelease is a hypervisor that a node keeps for the memory that it saved.
type OlderRelease struct {
	VMM string `json:"vmm"`
	// InUse says that the node had such memory itself when it started. Otherwise it keeps the release for other nodes'.
	InUse bool `json:"in_use,omitempty"`
}

// ReleasesInUse are those that the node's sandboxes and snapshots may need.
func (f Facts) ReleasesInUse() []string {
	releases := []string{f.Offers.VMM}
	for _, older := range f.Older {
		if older.InUse {
			releases = append(releases, older.VMM)
		}
	}
	return releases
}

// Platform is what saved memory depends on. The zero value stands for a disk alone.
type Platform = sandbox.Platform

// Lacks names the first thing that saved memory needs and the node doesn't have, or returns "".
func (f Facts) Lacks(needs Platform) string {
	if needs.VMM == "" {
		return ""
	}
	if needs.VMM != f.Offers.VMM && !slices.ContainsFunc(f.Older, func(older OlderRelease) bool { return older.VMM == needs.VMM }) {
		return needs.VMM
	}
	if needs.CPU == f.Offers.CPU {
		return ""
	}
	if lacking := cpuid.Lacks(strings.Fields(f.Offers.CPU), strings.Fields(needs.CPU)); lacking != "" {
		return "a processor with " + lacking
	}
	return ""
}

// Present reports whether the node counts as a holder of copies.
func (n Node) Present() bool { return n.Name != "" && !n.Lost && !n.Removed }

// PendingRejoin reports whether the catalog was restored without the node. What it owns may
// have changed since, so none of that is taken from it until it is removed.
func (n Node) PendingRejoin() bool { return n.Name != "" && (n.Key == "" || n.Unchecked) && !n.Removed }

func (n Node) id() string            { return n.Name }
func (n Node) revision() uint64      { return n.Revision }
func (n Node) indexKeys() []indexKey { return nil }

func (n Node) clone() Node {
	n.Labels, n.Older = maps.Clone(n.Labels), slices.Clone(n.Older)
	return n
}

func (s *state) putNode(n Node, index uint64) error {
	if err := s.nodes.admit(n); err != nil {
		return err
	}
	n.Revision = index
	s.nodes.put(n)
	return nil
}

// Member returns a node's record, or a zero one.
func (c *Catalog) Member(name string) Node {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.nodes.rows[name].clone()
}

// Members returns every node's record, those of removed nodes too.
func (c *Catalog) Members() []Node {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.nodes.all()
}

// Survey calls see with each node, in no order, and what its sandboxes have. It is quicker than
// [Catalog.Members], since it copies nothing: see may neither edit a record nor use the catalog.
func (c *Catalog) Survey(see func(n Node, load warren.Usage, of int)) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	for name, n := range c.state.nodes.rows {
		see(n, c.state.load[name], len(c.state.nodes.rows))
	}
}

// Clustered reports whether the catalog knows a node besides this one.
func (c *Catalog) Clustered() bool {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	for name, n := range c.state.nodes.rows {
		if name != c.node && !n.Removed {
			return true
		}
	}
	return false
}

// Load adds up what a node's sandboxes have.
func (c *Catalog) Load(node string) warren.Usage {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.load[node]
}

// UpdateNode is [Catalog.UpdateSnapshot] for a node. One with no record starts with only its name.
func (c *Catalog) UpdateNode(ctx context.Context, name string, edit func(*Node) error) (Node, error) {
	read := func(name string) (Node, error) {
		n := c.Member(name)
		n.Name = name
		return n, nil
	}
	return update(ctx, c, read, name, edit, func(n *Node) command { return command{PutNode: n} })
}
