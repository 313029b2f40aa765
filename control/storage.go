package control

import (
	"context"

	"github.com/warren-sandbox/warren"
)

// Storage says what the node's disk holds, and for whom, so only an admin may ask.
func (c *Control) Storage(caller Caller) (warren.Storage, error) {
	if !caller.admin() {
		return warren.Storage{}, warren.Errorf(warren.ErrForbidden, "only an admin can see what the node's disk holds")
	}
	return c.node.Storage()
}

// Prefetch returns once the node has all that a create of a snapshot needs.
func (c *Control) Prefetch(ctx context.Context, caller Caller, ref string) error {
	snapshot, err := c.usableSnapshot(caller, ref)
	if err != nil {
		return err
	}
	return c.node.Prepare(ctx, snapshot, c.defaultShape(snapshot))
}
