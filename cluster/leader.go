package cluster

import (
	"errors"
	"fmt"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
)

// lead does the leader's duties: it chooses the voters, raises the cluster version, finds
// the nodes that are lost, and fails over what they owned.
func (c *Cluster) lead() {
	term, leading := c.Catalog.Leading()
	if !leading {
		return
	}
	// Until then, a new leader's catalog may be behind.
	index, err := c.Catalog.Confirm(c.ctx)
	if err != nil {
		return
	}
	if err := c.Catalog.WaitForIndex(c.ctx, index); err != nil {
		return
	}
	// No duty waits for another to succeed.
	var errs []error
	errs = append(errs, c.reconcileVoters())
	errs = append(errs, c.raiseVersion())
	for _, n := range c.Catalog.Members() {
		errs = append(errs, c.expire(term, n))
		if !n.Lost {
			continue
		}
		for _, sb := range c.Catalog.SandboxesOn(n.Name) {
			if err := c.failover(c.ctx, sb); errors.Is(err, catalog.ErrNoQuorum) {
				return
			}
		}
		errs = append(errs, c.failBuilds(n.Name))
	}
	if err := errors.Join(errs...); err != nil && c.ctx.Err() == nil {
		c.cfg.Log.Warn("lead the cluster", "error", err)
	}
}

func (c *Cluster) reconcileVoters() error {
	c.membershipChange.Lock()
	defer c.membershipChange.Unlock()
	change, due := placement.NextConfigChange(c.Candidates(), c.Catalog.Servers(), c.Catalog.Self())
	var err error
	switch {
	case !due:
		return nil
	case change.Lead:
		return c.Catalog.TransferLeadership(change.Node)
	case change.Member:
		err = c.Catalog.AddServer(change.Node, change.Voter)
	default:
		err = c.Catalog.RemoveServer(change.Node)
	}
	if err == nil {
		c.cfg.Log.Info("changed a node's part in Raft", "node", change.Node, "member", change.Member, "voter", change.Voter)
		signal(c.duties)
	}
	return err
}

// transferLeadership hands the lead to any other voter that is up.
func (c *Cluster) transferLeadership() {
	if _, leading := c.Catalog.Leading(); !leading {
		return
	}
	for name, votes := range c.Catalog.Servers() {
		if votes && name != c.Catalog.Self() && c.Candidate(name).Up() {
			_ = c.Catalog.TransferLeadership(name)
			return
		}
	}
}

func (c *Cluster) failBuilds(builder string) (err error) {
	for _, s := range c.Catalog.SnapshotsBuilding(builder) {
		_, failed := c.Catalog.UpdateSnapshot(c.ctx, s.ID, func(s *catalog.Snapshot) error {
			if s.Status == warren.SnapshotBuilding {
				s.Status, s.StatusMessage = warren.SnapshotFailed, fmt.Sprintf("node %s was lost while it made the snapshot; make it again", builder)
			}
			return nil
		})
		err = errors.Join(err, failed)
	}
	return err
}
