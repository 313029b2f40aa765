package catalog

import (
	"context"

	"github.com/warren-sandbox/warren"
)

// Approval is an approval's record. It goes with its sandbox.
type Approval struct {
	warren.Approval
	// Request is the digest by which a retry is recognized.
	Request string `json:"request"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

func askedBy(sandboxID string) indexKey { return indexKey{"sandbox", "", sandboxID} }

func (a Approval) id() string            { return a.ID }
func (a Approval) revision() uint64      { return a.Revision }
func (a Approval) clone() Approval       { return a }
func (a Approval) indexKeys() []indexKey { return []indexKey{askedBy(a.SandboxID)} }

func (s *state) putApproval(a Approval, index uint64) error {
	if err := s.approvals.admit(a); err != nil {
		return err
	}
	if _, ok := s.sandboxes.rows[a.SandboxID]; !ok {
		return s.sandboxes.missing(a.SandboxID)
	}
	a.Revision = index
	s.approvals.put(a)
	return nil
}

// Approval returns one approval, or [warren.ErrNotFound].
func (c *Catalog) Approval(id string) (Approval, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.approvals.get(id)
}

// Approvals returns every approval.
func (c *Catalog) Approvals() []Approval {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.approvals.all()
}

// ApprovalsOf returns one sandbox's approvals.
func (c *Catalog) ApprovalsOf(sandboxID string) []Approval {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.approvals.find(askedBy(sandboxID))
}

// CreateApproval adds an approval. It returns [warren.ErrNotFound] if its sandbox is gone.
func (c *Catalog) CreateApproval(ctx context.Context, a Approval) error {
	a.Revision = 0
	stampNew(&a.CreatedAt)
	return c.create(ctx, command{PutApproval: &a})
}

// UpdateApproval is [Catalog.UpdateSandbox] for an approval.
func (c *Catalog) UpdateApproval(ctx context.Context, id string, edit func(*Approval) error) (Approval, error) {
	return update(ctx, c, c.Approval, id, edit, func(a *Approval) command { return command{PutApproval: a} })
}

// DeleteApprovals removes those of the approvals that exist.
func (c *Catalog) DeleteApprovals(ctx context.Context, ids ...string) error {
	if len(ids) == 0 {
		return nil
	}
	return c.propose(ctx, command{DeleteApprovals: ids})
}
