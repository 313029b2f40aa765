package node

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/node/template"
)

const (
	// maintainEvery is how soon the node notices what a deleted sandbox was keeping.
	maintainEvery = time.Minute
	// The templates that packed images can do without take no more than those images do, or than this.
	leastOptionalTemplates = 512 << 20
)

// Collect removes the old versions of blueprints that no sandbox uses, and then
// the captures, templates and images that no snapshot needs.
func (n *Node) Collect() {
	cat := n.cfg.Catalog
	n.dropSuperseded()
	n.pools.Changed()
	gone := map[string]bool{}
	for _, id := range n.templates.Snapshots() {
		snapshot, err := cat.Snapshot(id)
		if err == nil {
			_, err = n.images.Get(snapshot.Image)
		}
		// A blank template is no snapshot's.
		gone[id] = err != nil && id != ""
	}
	n.templates.Evict(func(t *template.Template) bool { return gone[t.SnapshotID] })
	capturesErr := n.snapshots.Collect()
	imagesErr := n.images.Collect(func() (ids []string) {
		for _, snapshot := range cat.Snapshots() {
			ids = append(ids, snapshot.Image)
		}
		return ids
	})
	if err := errors.Join(capturesErr, imagesErr); err != nil {
		n.cfg.Log.Warn("collect", "error", err)
	}
	n.tenants.Collect(n.mappable)
}

func (n *Node) dropSuperseded() (dropped bool) {
	cat := n.cfg.Catalog
	for _, s := range cat.Snapshots() {
		if !s.Superseded() || cat.SnapshotInUse(s.ID) {
			continue
		}
		// One that a create takes just now is refused, and left for the next time.
		if err := cat.DeleteSnapshot(context.Background(), s.ID); err == nil {
			dropped = true
		}
	}
	return dropped
}

func (n *Node) cacheGrew() { signal(n.grew) }

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// maintain looks after what the node stores until ctx ends.
func (n *Node) maintain(ctx context.Context) {
	var chores sync.WaitGroup
	chores.Go(func() { n.keepQuotas(ctx) })
	chores.Go(func() { n.snapshots.WatchImages(ctx, n.roomToSpare) })
	n.trim(ctx)
	chores.Wait()
}

// roomToSpare reports whether a quarter of the disk would still be free with that much more on it.
func (n *Node) roomToSpare(bytes int64) bool {
	total, free, err := n.ledger.Disk()
	return err == nil && free-bytes > total/4
}

// trim holds the cache to its bound until ctx ends.
func (n *Node) trim(ctx context.Context) {
	for {
		select {
		case <-n.grew:
		case <-n.stale:
			n.Collect()
		case <-time.After(maintainEvery):
		case <-ctx.Done():
			return
		}
		n.tenants.Collect(n.mappable)
		n.trimOptionalTemplates()
		if err := n.images.Packs.Collect(); err != nil {
			n.cfg.Log.Warn("collect", "error", err)
		}
		trimmed := lru.Trim(n.cached(), n.cacheLimit())
		dropped := n.dropSuperseded()
		if dropped || trimmed {
			n.Collect()
		}
	}
}

func (n *Node) trimOptionalTemplates() {
	optional := n.templates.Optional()
	if lru.Size(optional) > leastOptionalTemplates {
		lru.Trim(optional, max(cowfs.Allocated(n.images.Packs.Dir()), leastOptionalTemplates))
	}
}

func (n *Node) cacheLimit() int64 {
	total, _, _ := n.ledger.Disk()
	return cmp.Or(n.cfg.CacheBytes, total/2)
}

// cached lists what can be dropped and made again. The default template is left
// out, since the node is ready only while it has that.
func (n *Node) cached() []lru.Entry {
	templates := n.templates.Cached(func(t *template.Template) bool {
		if prepared := n.defaultRecipe.Load(); prepared != nil {
			return t.SnapshotID == prepared.SnapshotID && t.Shape == prepared.Shape
		}
		s, _ := n.cfg.Catalog.Snapshot(t.SnapshotID)
		return s.Name == warren.DefaultSnapshot
	})
	return slices.Concat(templates, n.tenants.Cached(), n.steps.Cached(), n.replicas.Cached(),
		n.images.Cached(n.evictableImages, n.snapshots.Obtainable))
}

// evictableImages are those whose owners have all asked for that, and that no disk lies on.
func (n *Node) evictableImages() map[string]bool {
	cat, evictable := n.cfg.Catalog, map[string]bool{}
	// In an earlier version of the catalog, evictable may be only the default of the release that wrote it.
	if cat.Version() < 8 {
		return evictable
	}
	for _, s := range cat.Snapshots() {
		others, seen := evictable[s.Image]
		evictable[s.Image] = (others || !seen) && s.Evictable && s.Status == warren.SnapshotReady && !cat.SnapshotInUse(s.ID)
	}
	return evictable
}
