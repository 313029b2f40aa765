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
	// AsideDir takes the copies that a restored catalog doesn't know.
	AsideDir string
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

// Keeper is safe for concurrent use.
type Keeper struct {
	cfg     Config
	catalog *catalog.Catalog
	self    string
	courier *replication.Courier
	fetches flight.Group[struct{}]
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
	view   placement.Keepers
	viewed time.Time
	// tended has the ids that the node has files of or a claim on, and short from when each that has too few copies counts its turn.
	tended map[string]bool
	short  map[string]time.Time
	// busy counts the work in progress on each sandbox's directory, and unwanted has when each copy in one became so.
	busy     map[string]int
	unwanted map[string]time.Time
}

// Open returns a keeper that fetches when it is asked to, and does nothing else until [Keeper.Start].
func Open(ctx context.Context, cfg Config) (_ *Keeper, err error) {
	k := &Keeper{
		cfg: cfg, catalog: cfg.Cluster.Catalog, self: cfg.Cluster.Catalog.Node(), unwatch: func() {}, stirred: make(chan struct{}, 1),
		tended: map[string]bool{}, short: map[string]time.Time{}, busy: map[string]int{}, unwanted: map[string]time.Time{},
	}
	k.ctx, k.cancel = context.WithCancel(context.WithoutCancel(ctx))
	k.courier, err = replication.New(replication.Config{Calls: cfg.Cluster.Calls, Digests: &cfg.Captures.Digests, Offer: k.offer, Room: cfg.Room})
	if err == nil && cfg.Cluster.Rewound() {
		err = k.setAside()
	}
	return k, err
}

// Start begins to follow the catalog.
func (k *Keeper) Start() {
	for method, handler := range k.courier.Handlers() {
		k.cfg.Cluster.Handle(method, handler)
	}
	k.unwatch = k.catalog.Watch(func(change catalog.Change) {
		if before, after, ok := catalog.Sides[sandbox.Record](change); ok && (len(before.Replicas)+len(after.Replicas) > 0 || after.ID == "") {
			k.due(cmp.Or(after.ID, before.ID))
		} else if before, after, ok := catalog.Sides[catalog.Snapshot](change); ok {
			k.due(cmp.Or(after.ID, before.ID))
		}
	})
	k.cfg.Cluster.Watch(func() {
		select {
		case k.stirred <- struct{}{}:
		default:
		}
	})
	k.workers.Go(k.survey)
	for range workers {
		k.workers.Go(func() { k.snapshots.work(k.ctx, k.tend) })
		k.workers.Go(func() { k.sandboxes.work(k.ctx, k.tend) })
	}
}

// Close leaves unfinished fetches for the next start.
func (k *Keeper) Close() {
	k.unwatch()
	k.cancel()
	k.workers.Wait()
}

// Traffic counts the bytes of copies that have been sent and received.
func (k *Keeper) Traffic() (sent, received int64) {
	return k.courier.Sent.Load(), k.courier.Received.Load()
}

// Arrived is [snapshot.Peers]'s.
func (k *Keeper) Arrived(id string) { k.due(id) }

func (k *Keeper) queueOf(id string) *queue {
	if _, err := k.catalog.Snapshot(id); err == nil {
		return &k.snapshots
	}
	return &k.sandboxes
}

func (k *Keeper) due(ids ...string) {
	for _, id := range ids {
		k.queueOf(id).add(id)
	}
}

// survey queues everything when the nodes change, and otherwise what this one has a part in.
func (k *Keeper) survey() {
	for everything := true; k.ctx.Err() == nil; {
		k.mu.Lock()
		ids := slices.AppendSeq(slices.Collect(maps.Keys(k.tended)), maps.Keys(k.short))
		k.viewed = time.Time{}
		k.mu.Unlock()
		if everything {
			for _, s := range k.catalog.Snapshots() {
				ids = append(ids, s.ID)
			}
			for _, sb := range k.catalog.SandboxesWithReplicas() {
				ids = append(ids, sb.ID)
			}
		}
		held, _ := os.ReadDir(k.cfg.Dir)
		for _, entry := range held {
			ids = append(ids, entry.Name())
		}
		k.due(ids...)
		k.sweepIncoming()
		select {
		case <-k.stirred:
			// Changes come in bunches.
			everything = vmm.Sleep(k.ctx, 200*time.Millisecond) == nil
		case <-time.After(auditEvery):
			everything = false
		case <-k.ctx.Done():
		}
	}
}

func (k *Keeper) keepers() placement.Keepers {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.viewed) > time.Second {
		k.view, k.viewed = placement.KeepersAmong(k.cfg.Cluster.Nodes()), time.Now()
	}
	return k.view
}

// tend does what is due for one snapshot or sandbox.
func (k *Keeper) tend(id string) {
	// A node that has only ever stood alone has every file that its catalog names.
	if k.catalog.Member(k.self).Key == "" && k.catalog.Cluster().Generation == 0 {
		return
	}
	var (
		held bool
		err  error
	)
	if s, missing := k.catalog.Snapshot(id); missing == nil {
		held, err = k.tendSnapshot(s)
	} else {
		held, err = k.tendSandbox(id)
	}
	k.mu.Lock()
	if k.tended[id] = true; !held {
		delete(k.tended, id)
	}
	if errors.Is(err, warren.ErrNoCapacity) {
		k.short[id] = time.Now().Add(afterFull)
	}
	k.mu.Unlock()
	if err != nil && k.ctx.Err() == nil && !errors.Is(err, warren.ErrNotFound) {
		k.cfg.Log.Warn("keep a copy", "of", id, "error", err)
		k.queueOf(id).addAfter(afterFault, id)
	}
}

// isTurn reports whether this node should get a copy now.
func (k *Keeper) isTurn(id string, holders []string, wanted int) bool {
	keepers := k.keepers()
	turn := keepers.Turn(k.self, id, holders, wanted)
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(keepers.Counted(holders)) >= wanted || len(k.catalog.Present(holders)) == 0 {
		delete(k.short, id)
		return false
	} else if k.short[id].IsZero() {
		k.short[id] = time.Now()
	}
	return turn >= 0 && time.Since(k.short[id]) >= time.Duration(turn)*turnWait
}

// claimed returns holders with or without this node, and without any that has been removed.
func (k *Keeper) claimed(holders []string, holds bool) []string {
	holders = slices.DeleteFunc(holders, func(name string) bool { return name == k.self && !holds || k.catalog.Member(name).Removed })
	if holds && !slices.Contains(holders, k.self) {
		holders = append(holders, k.self)
	}
	return holders
}

func (k *Keeper) others(holders []string) []string {
	return slices.DeleteFunc(k.catalog.Present(holders), func(name string) bool { return name == k.self })
}

func scrubbedSince() time.Time { return time.Now().Add(-scrubEvery) }
