package control

import (
	"context"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/peer"
)

const (
	callStorage  = "storage/1"
	callPrefetch = "prefetch/1"
	// userTemplatesVersion is the first of a cluster whose nodes all keep templates by user.
	userTemplatesVersion = 8
)

// Storage says what a node's disk holds, and for whom, so only an admin may ask. Empty means this node.
func (c *Control) Storage(ctx context.Context, caller Caller, node string) (warren.Storage, error) {
	if !caller.admin() {
		return warren.Storage{}, warren.Errorf(warren.ErrForbidden, "only an admin can see what the node's disk holds")
	}
	if node == "" || node == c.catalog.Self() {
		return c.node.Storage()
	} else if _, err := c.Node(caller, node); err != nil {
		return warren.Storage{}, err
	}
	return peer.Call[warren.Storage](ctx, c.cluster.Calls, node, callStorage, struct{}{})
}

// Prefetch returns once a node has all that the caller's create of a snapshot needs. Empty means this node.
func (c *Control) Prefetch(ctx context.Context, caller Caller, ref, node string) error {
	snapshot, err := c.usableSnapshot(caller, ref)
	if err != nil {
		return err
	}
	shape := c.defaultShape(snapshot)
	if err := c.catalog.CouldRun(caller.User, shape); err != nil {
		return err
	}
	if node == "" || node == c.catalog.Self() {
		return c.node.PrepareFor(ctx, caller.User, snapshot, shape)
	}
	if _, err := c.Node(caller, node); err != nil {
		return err
	}
	request := snapshot.ID
	if c.catalog.Version() >= userTemplatesVersion {
		request += " " + caller.User
	}
	_, err = peer.Call[struct{}](ctx, c.cluster.Calls, node, callPrefetch, request)
	return err
}

// prefetchHere takes a snapshot's id, and after a space the user. With no user it prepares for the snapshot's owner.
func (c *Control) prefetchHere(ctx context.Context, request string) (none struct{}, _ error) {
	id, user, forUser := strings.Cut(request, " ")
	snapshot, err := c.catalog.Snapshot(id)
	if err != nil {
		return none, err
	}
	if !forUser {
		return none, c.node.Prepare(ctx, snapshot, c.defaultShape(snapshot))
	}
	return none, c.node.PrepareFor(ctx, user, snapshot, c.defaultShape(snapshot))
}
