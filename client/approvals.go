package client

import (
	"context"
	"net/http"

	"github.com/warren-sandbox/warren"
)

const approvals = "/v1/approvals"

// ApprovalFilter narrows a list of approvals. The zero value keeps all of the caller's.
type ApprovalFilter struct {
	Status  warren.ApprovalStatus
	Sandbox string
	// AllUsers lists every user's. It needs an admin key.
	AllUsers    bool
	Interpreter string
}

// Approvals lists approvals, the newest first.
func (c *Client) Approvals(ctx context.Context, f ApprovalFilter) ([]warren.Approval, error) {
	q := Filter{Status: string(f.Status), AllUsers: f.AllUsers}.query()
	setIf(q, "sandbox", f.Sandbox)
	setIf(q, "interpreter", f.Interpreter)
	return list[warren.Approval](ctx, c, approvals, q)
}

// Approval returns the one with that ID.
func (c *Client) Approval(ctx context.Context, id string) (warren.Approval, error) {
	return callItem[warren.Approval](ctx, c, http.MethodGet, approvals, id, "", nil)
}

// Approve lets a request through, now if it is still held, or else when it is sent again.
func (c *Client) Approve(ctx context.Context, id string, scope warren.ApprovalScope) (warren.Approval, error) {
	return callItem[warren.Approval](ctx, c, http.MethodPost, approvals, id, "/approve", map[string]any{"scope": scope})
}

// Deny refuses a request.
func (c *Client) Deny(ctx context.Context, id string, scope warren.ApprovalScope) (warren.Approval, error) {
	return callItem[warren.Approval](ctx, c, http.MethodPost, approvals, id, "/deny", map[string]any{"scope": scope})
}

// DeleteApproval takes back a decision, so that the sandbox has to ask again.
func (c *Client) DeleteApproval(ctx context.Context, id string) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, approvals, id, "", nil)
	return err
}
