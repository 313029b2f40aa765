package replica

import "context"

// Kind is one sort of thing that nodes hold copies of, such as snapshots. It knows the
// records and the files, and a [Replicator] decides what is to be done with them.
// Calls for one id never overlap.
type Kind interface {
	// Recorded returns the id of each thing that the catalog wants copies of.
	Recorded() []string
	// Local returns ids that are to be audited even if this node was not seen to hold them, as those that it has files of.
	Local() []string
	// Items returns the versions of a thing that the catalog names now, the newest first.
	// Only the newest gets more copies. There are none for a thing that is gone.
	Items(id string) []Item
	// Collect removes a thing's files that are no longer wanted on this node, and reports whether any is left.
	Collect(id string) (left bool)
}

// Item is one immutable version of a thing, for the length of one pass over it.
// An error that is a [warren.ErrNotFound] means that trying again is of no use.
type Item interface {
	// Placement returns what its record said when the item last read or changed that.
	Placement() Placement
	// Verify reports whether this node has a good copy. An error means that it can't tell now, so its claim stays as it is.
	Verify(ctx context.Context) (good bool, err error)
	// UpdateHolders commits the holders that edit returns for the current record. It does nothing if the version
	// has been replaced. edit may run more than once.
	UpdateHolders(ctx context.Context, edit func(Placement) []string) error
	// Fetch gives this node a good copy, from another holder.
	Fetch(ctx context.Context) error
}

// Pusher is an [Item] that its owner sends to other nodes. Any other item is fetched by the node whose turn it is.
type Pusher interface {
	Item
	// Push returns once a node has a verified copy on its disk.
	Push(ctx context.Context, node string) error
}

// Placement says where an item is, and how many copies it should have.
type Placement struct {
	// ID decides the order in which nodes get a copy.
	ID string
	// Owner never gives its copy up. It is empty for a thing that no node owns.
	Owner string
	// Holders are the nodes that claim a good copy.
	Holders []string
	Wanted  int
	// KeepsSurplus says that a copy beyond Wanted stays, as a cache.
	KeepsSurplus bool
}
