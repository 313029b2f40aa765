package replica

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/replication"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/flight"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/volume"
	"github.com/warren-sandbox/warren/sandbox"
)

// Config is where a [Store] keeps its files.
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
	Volumes  *volume.Versions
	// Room refuses to write that many bytes, if it must.
	Room func(bytes int64) error
	// Grew is called when the cache may have.
	Grew func()
	Log  *slog.Logger
}

// Store holds this node's copies of snapshots, sandboxes and volumes, and exchanges them with other nodes. It is safe for concurrent use.
type Store struct {
	cfg                           Config
	catalog                       *catalog.Catalog
	self                          string
	transport                     *replication.Transport
	fetches                       flight.Group[struct{}]
	snapshots, sandboxes, volumes *Replicator
	// volumesChanged asks for their versions to be collected.
	volumesChanged chan struct{}
	// fetching has the directory of each fetch that is under way.
	fetching sync.Map

	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	unwatch func()

	mu sync.Mutex
	// busy counts the work in progress on each sandbox's directory.
	busy map[string]int
	// unwantedSince has when each copy of a sandbox was first found to be of no more use, by its directory.
	unwantedSince map[string]time.Time
}

// Open returns a store that fetches when it is asked to, and does nothing else until [Store.Start].
func Open(ctx context.Context, cfg Config) (_ *Store, err error) {
	s := &Store{
		cfg:            cfg,
		catalog:        cfg.Cluster.Catalog,
		self:           cfg.Cluster.Catalog.Self(),
		unwatch:        func() {},
		busy:           map[string]int{},
		unwantedSince:  map[string]time.Time{},
		volumesChanged: make(chan struct{}, 1),
	}
	s.snapshots = NewReplicator(cfg.Cluster, snapshotKind{s}, cfg.Log)
	s.sandboxes = NewReplicator(cfg.Cluster, sandboxKind{s}, cfg.Log)
	s.volumes = NewReplicator(cfg.Cluster, volumeKind{s}, cfg.Log)
	s.transport, err = replication.New(replication.Config{
		Calls: cfg.Cluster.Calls, Digests: &cfg.Captures.Digests, Offer: s.offer, Room: cfg.Room,
	})
	if err != nil {
		return nil, err
	}
	if cfg.Cluster.RestoredFromBackup() {
		if err := s.quarantine(); err != nil {
			return nil, err
		}
	}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return s, nil
}

// Start begins to follow the catalog, and to answer other nodes.
func (s *Store) Start() {
	handlers := s.transport.Handlers()
	maps.Copy(handlers, s.imageHandlers())
	for method, handler := range handlers {
		s.cfg.Cluster.Handle(method, handler)
	}
	s.unwatch = s.catalog.Watch(s.changed)
	s.workers.Go(func() { s.snapshots.Run(s.ctx) })
	s.workers.Go(func() { s.sandboxes.Run(s.ctx) })
	s.workers.Go(func() { s.volumes.Run(s.ctx) })
	s.workers.Go(s.keepCollectingVolumes)
	s.workers.Go(func() {
		for s.ctx.Err() == nil {
			s.sweepIncoming()
			sleep(s.ctx, auditEvery)
		}
	})
}

func (s *Store) keepCollectingVolumes() {
	var unwantedSince map[string]time.Time
	for s.ctx.Err() == nil {
		unwantedSince = s.collectVolumes(unwantedSince)
		select {
		case <-s.volumesChanged:
			sleep(s.ctx, time.Second)
		case <-time.After(auditEvery):
		case <-s.ctx.Done():
		}
	}
}

func (s *Store) changed(change catalog.Change) {
	if before, after, ok := catalog.Sides[catalog.Snapshot](change); ok {
		s.snapshots.Enqueue(cmp.Or(after.ID, before.ID))
	}
	if before, after, ok := catalog.Sides[catalog.Volume](change); ok {
		s.volumes.Enqueue(cmp.Or(after.ID, before.ID))
		select {
		case s.volumesChanged <- struct{}{}:
		default:
		}
	}
	before, after, ok := catalog.Sides[sandbox.Record](change)
	if ok && (len(before.Replicas)+len(after.Replicas) > 0 || !after.Exists()) {
		s.sandboxes.Enqueue(cmp.Or(after.ID, before.ID))
	}
}

// Close leaves unfinished fetches for the next start.
func (s *Store) Close() {
	s.unwatch()
	s.cancel()
	s.workers.Wait()
}

// Traffic counts the bytes of copies that have been sent and received.
func (s *Store) Traffic() (sent, received int64) {
	return s.transport.Sent.Load(), s.transport.Received.Load()
}

// neverClustered reports whether the node has only ever stood alone. It then has every file that its catalog names.
func (s *Store) neverClustered() bool {
	return s.catalog.Member(s.self).Key == "" && s.catalog.Cluster().Generation == 0
}

// others returns the holders that are present, besides this node.
func (s *Store) others(holders []string) []string {
	return slices.DeleteFunc(s.catalog.Present(holders), func(name string) bool { return name == s.self })
}

func (s *Store) snapshotDir(id string) string { return filepath.Join(s.cfg.SnapshotsDir, id) }

func (s *Store) copyDir(id, digest string) string {
	return filepath.Join(s.cfg.Dir, id, strings.TrimPrefix(digest, "sha256:"))
}

// copiesOf returns the directories of a sandbox's copies on this node.
func (s *Store) copiesOf(id string) []string {
	dirs, _ := filepath.Glob(filepath.Join(s.cfg.Dir, id, "*"))
	return dirs
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// scrubbedSince is the time before which a check of a file no longer counts.
func scrubbedSince() time.Time { return time.Now().Add(-ScrubEvery) }
