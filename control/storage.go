package control

import (
	"context"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
)

const (
	callStorage  = "storage/1"
	callPrefetch = "prefetch/1"
	// userTemplatesVersion is the first of a cluster whose nodes all keep templates by user.
	userTemplatesVersion = 8
)

// Storage reports on a node's disk, and fills its caches ahead of a create.
type Storage struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	node    storageNode

	shapes         *shapes
	snapshotFinder *snapshotFinder
	nodes          *Nodes
}

// storageNode is what [Storage] needs of this node.
type storageNode interface {
	Storage() (warren.Storage, error)
	Prepare(context.Context, catalog.Snapshot, warren.Shape) error
	PrepareFor(ctx context.Context, user string, snapshot catalog.Snapshot, shape warren.Shape) error
}

// Report says what a node's disk holds, and for whom, so only an admin may ask. Empty means this node.
func (s *Storage) Report(ctx context.Context, caller Caller, node string) (warren.Storage, error) {
	if !caller.admin() {
		return warren.Storage{}, warren.Errorf(warren.ErrForbidden, "only an admin can see what the node's disk holds")
	}
	if node == "" || node == s.catalog.Self() {
		return s.node.Storage()
	} else if _, err := s.nodes.Get(caller, node); err != nil {
		return warren.Storage{}, err
	}
	return peer.Call[warren.Storage](ctx, s.cluster.Calls, node, callStorage, struct{}{})
}

// Prefetch returns once a node has all that the caller's create of a snapshot needs. Empty means this node.
func (s *Storage) Prefetch(ctx context.Context, caller Caller, ref, node string) error {
	snapshot, err := s.snapshotFinder.findUsable(caller, ref)
	if err != nil {
		return err
	}
	shape := s.shapes.defaultFor(snapshot)
	if err := s.catalog.CouldRun(caller.User, shape); err != nil {
		return err
	}
	if node == "" || node == s.catalog.Self() {
		return s.node.PrepareFor(ctx, caller.User, snapshot, shape)
	}
	if _, err := s.nodes.Get(caller, node); err != nil {
		return err
	}
	request := snapshot.ID
	if s.catalog.Version() >= userTemplatesVersion {
		request += " " + caller.User
	}
	_, err = peer.Call[struct{}](ctx, s.cluster.Calls, node, callPrefetch, request)
	return err
}

// prefetchHere takes a snapshot's id, and after a space the user. With no user it prepares for the snapshot's owner.
func (s *Storage) prefetchHere(ctx context.Context, request string) (none struct{}, _ error) {
	id, user, forUser := strings.Cut(request, " ")
	snapshot, err := s.catalog.Snapshot(id)
	if err != nil {
		return none, err
	}
	if !forUser {
		return none, s.node.Prepare(ctx, snapshot, s.shapes.defaultFor(snapshot))
	}
	return none, s.node.PrepareFor(ctx, user, snapshot, s.shapes.defaultFor(snapshot))
}

func (s *Storage) storageHere(context.Context, struct{}) (warren.Storage, error) {
	return s.node.Storage()
}
