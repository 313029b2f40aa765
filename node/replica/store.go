// Package replica keeps this node's share of the cluster's copies. The catalog says who
// holds what. Each node makes its own claims true, takes its turn where there are too
// few, and removes what is no longer wanted, so nothing has to be told what to do.
//
// It is implementation, and no part of Warren's Go API.
package replica

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/cluster/replication"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/flight"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	// Each queue has that many workers.
	workers = 2
	// What the node holds is looked at every auditEvery, and read again every scrubEvery.
	auditEvery = 30 * time.Second
	scrubEvery = 24 * time.Hour
	// turnWait is how long each node in line has to make a copy before the next tries too.
	turnWait   = 30 * time.Second
	afterFault = 5 * time.Second
	// afterFull is how long a node leaves a copy alone that its disk had no room for.
	afterFull = 10 * time.Minute
)

// Config is where copies are kept.
type Config struct {
	// Dir has a directory for each sandbox, and IncomingDir one for each fetch that is not done.
	Dir, IncomingDir, SnapshotsDir string
	// QuarantineDir takes the copies that a restored catalog doesn't know.
	QuarantineDir string
	// Boot has the node's own kernel and initramfs, by their names in a capture.
	Boot     map[string]string
	Cluster  *cluster.Cluster
	Images   *images.Store
	Captures *capture.Store
	// Room refuses to write that many bytes, if it must.
	Room func(bytes int64) error
	// Grew is called when the cache may have.
	Grew func()
	Log  *slog.Logger
}

// Replicator is safe for concurrent use.
type Replicator struct {
	cfg       Config
	catalog   *catalog.Catalog
	self      string
	transport *replication.Transport
	fetches   flight.Group[struct{}]
	// Snapshots have their own queue, since a large one would hold checkpoints up.
	snapshots, sandboxes queue

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	unwatch func()
	// stirred says that the nodes have changed.
	stirred chan struct{}

	mu sync.Mutex
	// view is the nodes as they were when viewed.
	view   placement.Storage
	viewed time.Time
	// tended has the ids that the node has files of or a claim on, and short from when each that has too few copies counts its turn.
	tended map[string]bool
	short  map[string]time.Time
	// busy counts the work in progress on each sandbox's directory, and unwanted has when each copy in one became so.
	busy     map[string]int
	unwanted map[string]time.Time
}

// Open returns a replicator that fetches when it is asked to, and does nothing else until [Replicator.Start].
func Open(ctx context.Context, cfg Config) (_ *Replicator, err error) {
	r := &Replicator{
		cfg: cfg, catalog: cfg.Cluster.Catalog, self: cfg.Cluster.Catalog.Self(), unwatch: func() {}, stirred: make(chan struct{}, 1),
		tended: map[string]bool{}, short: map[string]time.Time{}, busy: map[string]int{}, unwanted: map[string]time.Time{},
	}
	r.ctx, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	r.transport, err = replication.New(replication.Config{Calls: cfg.Cluster.Calls, Digests: &cfg.Captures.Digests, Offer: r.offer, Room: cfg.Room})
	if err == nil && cfg.Cluster.RestoredFromBackup() {
		err = r.quarantine()
	}
	return r, err
}

// Start begins to follow the catalog.
func (r *Replicator) Start() {
	for method, handler := range r.transport.Handlers() {
		r.cfg.Cluster.Handle(method, handler)
	}
	r.unwatch = r.catalog.Watch(func(change catalog.Change) {
		if before, after, ok := catalog.Sides[sandbox.Record](change); ok && (len(before.Replicas)+len(after.Replicas) > 0 || after.ID == "") {
			r.due(cmp.Or(after.ID, before.ID))
		} else if before, after, ok := catalog.Sides[catalog.Snapshot](change); ok {
			r.due(cmp.Or(after.ID, before.ID))
		}
	})
	r.cfg.Cluster.Watch(func() {
		select {
		case r.stirred <- struct{}{}:
		default:
		}
	})
	r.workers.Go(r.survey)
	for range workers {
		r.workers.Go(func() { r.snapshots.work(r.ctx, r.tend) })
		r.workers.Go(func() { r.sandboxes.work(r.ctx, r.tend) })
	}
}

// Close leaves unfinished fetches for the next start.
func (r *Replicator) Close() {
	r.unwatch()
	r.cancel()
	r.workers.Wait()
}

// Traffic counts the bytes of copies that have been sent and received.
func (r *Replicator) Traffic() (sent, received int64) {
	return r.transport.Sent.Load(), r.transport.Received.Load()
}

// Arrived is [snapshot.Peers]'s.
func (r *Replicator) Arrived(id string) { r.due(id) }

func (r *Replicator) queueOf(id string) *queue {
	if _, err := r.catalog.Snapshot(id); err == nil {
		return &r.snapshots
	}
	return &r.sandboxes
}

func (r *Replicator) due(ids ...string) {
	for _, id := range ids {
		r.queueOf(id).add(id)
	}
}

// survey queues everything when the nodes change, and otherwise what this one has a part in.
func (r *Replicator) survey() {
	for everything := true; r.ctx.Err() == nil; {
		r.mu.Lock()
		ids := slices.AppendSeq(slices.Collect(maps.Keys(r.tended)), maps.Keys(r.short))
		r.viewed = time.Time{}
		r.mu.Unlock()
		if everything {
			for _, s := range r.catalog.Snapshots() {
				ids = append(ids, s.ID)
			}
			for _, sb := range r.catalog.SandboxesWithReplicas() {
				ids = append(ids, sb.ID)
			}
		}
		held, _ := os.ReadDir(r.cfg.Dir)
		for _, entry := range held {
			ids = append(ids, entry.Name())
		}
		r.due(ids...)
		r.sweepIncoming()
		select {
		case <-r.stirred:
			// Changes come in bunches.
			everything = vmm.Sleep(r.ctx, 200*time.Millisecond) == nil
		case <-time.After(auditEvery):
			everything = false
		case <-r.ctx.Done():
		}
	}
}

func (r *Replicator) storage() placement.Storage {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.viewed) > time.Second {
		r.view, r.viewed = placement.StorageAmong(r.cfg.Cluster.Nodes()), time.Now()
	}
	return r.view
}

// tend does what is due for one snapshot or sandbox.
func (r *Replicator) tend(id string) {
	// A node that has only ever stood alone has every file that its catalog names.
	if r.catalog.Member(r.self).Key == "" && r.catalog.Cluster().Generation == 0 {
		return
	}
	var (
		held bool
		err  error
	)
	if s, missing := r.catalog.Snapshot(id); missing == nil {
		held, err = r.tendSnapshot(s)
	} else {
		held, err = r.tendSandbox(id)
	}
	r.mu.Lock()
	if r.tended[id] = true; !held {
		delete(r.tended, id)
	}
	if errors.Is(err, warren.ErrNoCapacity) {
		r.short[id] = time.Now().Add(afterFull)
	}
	r.mu.Unlock()
	if err != nil && r.ctx.Err() == nil && !errors.Is(err, warren.ErrNotFound) {
		r.cfg.Log.Warn("keep a copy", "of", id, "error", err)
		r.queueOf(id).addAfter(afterFault, id)
	}
}

// isTurn reports whether this node should get a copy now.
func (r *Replicator) isTurn(id string, holders []string, wanted int) bool {
	storage := r.storage()
	turn := storage.Turn(r.self, id, holders, wanted)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(storage.Counted(holders)) >= wanted || len(r.catalog.Present(holders)) == 0 {
		delete(r.short, id)
		return false
	} else if r.short[id].IsZero() {
		r.short[id] = time.Now()
	}
	return turn >= 0 && time.Since(r.short[id]) >= time.Duration(turn)*turnWait
}

// claimed returns holders with or without this node, and without any that has been removed.
func (r *Replicator) claimed(holders []string, holds bool) []string {
	holders = slices.DeleteFunc(holders, func(name string) bool { return name == r.self && !holds || r.catalog.Member(name).Removed })
	if holds && !slices.Contains(holders, r.self) {
		holders = append(holders, r.self)
	}
	return holders
}

func (r *Replicator) others(holders []string) []string {
	return slices.DeleteFunc(r.catalog.Present(holders), func(name string) bool { return name == r.self })
}

func scrubbedSince() time.Time { return time.Now().Add(-scrubEvery) }
