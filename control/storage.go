package control

import (
	"context"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/peer"
)

const (
	callStorage  = "storage/1"
	callPrefetch = "prefetch/1"
)

// Storage says what a node's disk holds, and for whom, so only an admin may ask. Empty means this node.
func (c *Control) Storage(ctx context.Context, caller Caller, node string) (warren.Storage, error) {
	if !caller.admin() {
		return warren.Storage{}, warren.Errorf(warren.ErrForbidden, "only an admin can see what the node's disk holds")
	}
	if node == "" || node == c.catalog.Node() {
		return c.node.Storage()
	} else if _, err := c.Node(caller, node); err != nil {
		return warren.Storage{}, err
	}
	return peer.Call[warren.Storage](ctx, c.cluster.Calls, node, callStorage, struct{}{})
}

// Prefetch returns once a node has all that a create of a snapshot needs. Empty means this node.
func (c *Control) Prefetch(ctx context.Context, caller Caller, ref, node string) error {
	snapshot, err := c.usableSnapshot(caller, ref)
	if err != nil {
		return err
	} else if node == "" || node == c.catalog.Node() {
		_, err = c.prefetchHere(ctx, snapshot.ID)
	} else if _, err = c.Node(caller, node); err == nil {
		_, err = peer.Call[struct{}](ctx, c.cluster.Calls, node, callPrefetch, snapshot.ID)
	}
	return err
}

func (c *Control) prefetchHere(ctx context.Context, id string) (none struct{}, _ error) {
	snapshot, err := c.catalog.Snapshot(id)
	if err != nil {
		return none, err
	}
	return none, c.node.Prepare(ctx, snapshot, c.defaultShape(snapshot))
}
