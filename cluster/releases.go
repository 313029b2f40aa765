package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/cluster/placement"
)

func (c *Cluster) raiseVersion() error {
	before := c.Catalog.Version()
	err := c.Catalog.RaiseVersion(c.ctx)
	if after := c.Catalog.Version(); after > before {
		c.cfg.Log.Info("every node has been upgraded, so the catalog's version is raised", "version", after)
	}
	return err
}

// checkApplicant keeps out a node that would stop at the catalog, or stop the others.
func (c *Cluster) checkApplicant(a application) error {
	switch inUse := c.Catalog.Version(); {
	case a.Reads < inUse:
		return warren.Errorf(warren.ErrConflict,
			"this node's release is too old: it reads the catalog up to version %d, and the cluster's is at %d; upgrade this node first",
			a.Reads, inUse)
	case a.Writes > catalog.FormatVersion:
		return warren.Errorf(warren.ErrConflict,
			"this node's release is too new: it writes the catalog from version %d, and node %s reads up to %d; "+
				"upgrade the cluster first", a.Writes, c.Catalog.Self(), catalog.FormatVersion)
	}
	return nil
}

// Skew says how a node's release is at odds with this one's or with the catalog, or
// returns "". unfit means that the node can't do its part.
func (c *Cluster) Skew(n placement.Candidate) (what string, unfit bool) {
	if m, ok := c.network.Mismatches()[n.Name]; ok {
		return m.Error(), true
	}
	return formatSkew(n, c.Catalog.Self(), c.Catalog.Version())
}

// formatSkew compares what a node reads with what node self does, and with the cluster version.
func formatSkew(n placement.Candidate, self string, version int) (what string, unfit bool) {
	switch reads := n.Hints.Format; {
	case !n.Answers:
	case n.Hints.Stage == membership.Outdated, reads < version:
		return "its release is too old to read the catalog; upgrade it", true
	case reads < catalog.FormatVersion:
		return fmt.Sprintf("its release is older than node %s's, and what is new waits for it; upgrade it", self), false
	case reads > catalog.FormatVersion:
		return fmt.Sprintf("its release is newer than node %s's; upgrade that too", self), false
	}
	return "", false
}

// Sync is [catalog.Catalog.Sync] that says when another release may be why there is no quorum.
func (c *Cluster) Sync(ctx context.Context) error {
	err := c.Catalog.Sync(ctx)
	if !errors.Is(err, catalog.ErrNoQuorum) {
		return err
	}
	mismatches := c.network.Mismatches()
	if len(mismatches) == 0 {
		return err
	}
	node := slices.Min(slices.Collect(maps.Keys(mismatches)))
	return warren.Errorf(warren.ErrUnavailable, "%w; node %s can't be reached: %w", err, node, mismatches[node])
}

// watchReleases logs each clash once. A node that can't follow the catalog gives up
// the lead, since it could grant no lease and confirm no read.
func (c *Cluster) watchReleases() {
	outdated, logged := false, map[string]bool{}
	c.repeat(time.Second, nil, func() {
		mismatches := c.network.Mismatches()
		maps.DeleteFunc(logged, func(node string, _ bool) bool { _, still := mismatches[node]; return !still })
		for node, m := range mismatches {
			if !logged[node] {
				logged[node] = true
				c.cfg.Log.Error("a node runs a release that this one can't talk to", "node", node, "error", m)
			}
		}
		err := c.Catalog.Unreadable()
		if err == nil {
			return
		}
		if !outdated {
			outdated = true
			c.cfg.Log.Error("this node's release is too old for its cluster; running sandboxes carry on, and changes are refused", "error", err)
		}
		c.transferLeadership()
	})
}
