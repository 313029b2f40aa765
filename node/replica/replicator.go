// Package replica keeps this node's share of the cluster's copies. The catalog says who holds what.
// Each node makes its own claims true, does its part where there are too few copies, and removes
// what is no longer wanted.
//
// [Replicator] is that loop, and rules.go has its rules. It works on a [Kind]. [Store] has the kinds
// for snapshots, sandboxes and volumes, and package script has the one for interpreters' states.
//
// It is implementation, and no part of Warren's Go API.
package replica

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
)

// ScrubEvery is how often a copy is read again in full.
const ScrubEvery = 24 * time.Hour

const (
	workers = 2
	// auditEvery is how often the node looks at what it holds.
	auditEvery = 30 * time.Second
	// settleWait lets a bunch of changes to the nodes pass, and viewLife is how long a view of them is used.
	settleWait = 200 * time.Millisecond
	viewLife   = time.Second
	// A pass is repeated afterFault if it failed, and afterShortage if no node could take a copy.
	afterFault    = 5 * time.Second
	afterShortage = 2 * time.Second
	// afterFull is how long a node leaves a copy alone that its disk had no room for.
	afterFull = 10 * time.Minute
)

// Replicator keeps the right number of good copies of one kind of thing. Each kind has its
// own, so that a large snapshot never holds a checkpoint up. It is safe for concurrent use.
type Replicator struct {
	kind    Kind
	cluster *cluster.Cluster
	catalog *catalog.Catalog
	self    string
	log     *slog.Logger
	queue   queue

	workers      sync.WaitGroup
	nodesChanged chan struct{}

	mu sync.Mutex
	// view is the nodes as they were at viewed.
	view   placement.Storage
	viewed time.Time
	// held has the ids that the node has files of, or a claim on.
	held map[string]bool
	// shortSince has the time from which the node counts its turn, for each id that has too few copies.
	shortSince map[string]time.Time
}

// NewReplicator returns one that does nothing by itself until [Replicator.Run].
func NewReplicator(c *cluster.Cluster, kind Kind, log *slog.Logger) *Replicator {
	return &Replicator{
		kind:         kind,
		cluster:      c,
		catalog:      c.Catalog,
		self:         c.Catalog.Self(),
		log:          log,
		nodesChanged: make(chan struct{}, 1),
		held:         map[string]bool{},
		shortSince:   map[string]time.Time{},
	}
}

// Run works until ctx ends.
func (r *Replicator) Run(ctx context.Context) {
	r.cluster.Watch(func() {
		select {
		case r.nodesChanged <- struct{}{}:
		default:
		}
	})
	for range workers {
		r.workers.Go(func() {
			r.queue.work(ctx, func(id string) { r.process(ctx, id) })
		})
	}
	r.survey(ctx)
	r.workers.Wait()
}

// Enqueue asks for a pass over some things, whose records or files have changed. It is quick.
func (r *Replicator) Enqueue(ids ...string) { r.queue.add(ids...) }

// survey queues everything at the start and when the nodes change, and otherwise what this node has a part in.
func (r *Replicator) survey(ctx context.Context) {
	everything := true
	for ctx.Err() == nil {
		r.mu.Lock()
		ids := slices.AppendSeq(slices.Collect(maps.Keys(r.held)), maps.Keys(r.shortSince))
		r.viewed = time.Time{}
		r.mu.Unlock()
		if everything {
			ids = append(ids, r.kind.Recorded()...)
		}
		ids = append(ids, r.kind.Local()...)
		r.Enqueue(ids...)

		select {
		case <-r.nodesChanged:
			everything = true
			sleep(ctx, settleWait)
		case <-time.After(auditEvery):
			everything = false
		case <-ctx.Done():
		}
	}
}

// sleep returns early if ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// process makes one pass over a thing, and sees to the next.
func (r *Replicator) process(ctx context.Context, id string) {
	held, err := r.reconcile(ctx, id)
	left := r.kind.Collect(id)

	r.mu.Lock()
	if held || left {
		r.held[id] = true
	} else {
		delete(r.held, id)
	}
	if errors.Is(err, warren.ErrNoCapacity) {
		r.shortSince[id] = time.Now().Add(afterFull)
	}
	r.mu.Unlock()

	switch {
	case err == nil, ctx.Err() != nil, errors.Is(err, warren.ErrNotFound):
	case errors.Is(err, errShortage):
		r.queue.addAfter(afterShortage, id)
	default:
		r.log.Warn("keep a copy", "of", id, "error", err)
		r.queue.addAfter(afterFault, id)
	}
}

// storage returns a recent view of the nodes.
func (r *Replicator) storage() placement.Storage {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.viewed) > viewLife {
		r.view = placement.StorageAmong(r.cluster.Candidates())
		r.viewed = time.Now()
	}
	return r.view
}
