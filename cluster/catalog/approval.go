package catalog

import (
	"cmp"
	"context"

	"github.com/warren-sandbox/warren"
)

// Approval is an approval's record. It goes with its sandbox or its interpreter.
type Approval struct {
	warren.Approval
	// Request is the digest by which a retry is recognized.
	Request string `json:"request"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

// Asker is the id of its sandbox or its interpreter.
func (a Approval) Asker() string { return cmp.Or(a.InterpreterID, a.SandboxID) }

func askedBy(id string) indexKey { return indexKey{"asker", "", id} }

func (a Approval) id() string            { return a.ID }
func (a Approval) revision() uint64      { return a.Revision }
func (a Approval) clone() Approval       { return a }
func (a Approval) indexKeys() []indexKey { return []indexKey{askedBy(a.Asker())} }

func (s *state) putApproval(a Approval, index uint64) error {
	if err := s.approvals.admit(a); err != nil {
		return err
	}
	if _, ok := s.interpreters.rows[a.InterpreterID]; !ok && a.InterpreterID != "" {
		return s.interpreters.missing(a.InterpreterID)
	} else if _, ok := s.sandboxes.rows[a.SandboxID]; !ok && a.InterpreterID == "" {
		return s.sandboxes.missing(a.SandboxID)
	}
	a.Revision = index
	s.approvals.put(a)
	return nil
}

func (s *state) deleteApprovalsOf(asker string) {
	for _, a := range s.approvals.find(askedBy(asker)) {
		s.approvals.remove(a.ID)
	}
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

// ApprovalsOf returns the approvals of one sandbox or interpreter.
func (c *Catalog) ApprovalsOf(asker string) []Approval {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.approvals.find(askedBy(asker))
}

// CreateApproval adds an approval. It returns [warren.ErrNotFound] if its asker is gone.
func (c *Catalog) CreateApproval(ctx context.Context, a Approval) error {
	a.Revision = 0
	stampNew(&a.CreatedAt)
	return c.create(ctx, command{PutApproval: &a})
}

// UpdateApproval is [Catalog.UpdateSnapshot] for an approval.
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
