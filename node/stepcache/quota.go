package stepcache

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/turn"
	"github.com/warren-sandbox/warren/node/vmm"
)

// ownerFile is beside a step's result. One without it counts only in the node's cache, until a build uses it.
const ownerFile = "owner.json"

type owner struct {
	User  string `json:"user"`
	Image string `json:"image"`
}

// result is a cached step, as a quota sees it.
type result struct {
	owner
	key                  string
	used                 time.Time
	diskBytes, rootBytes int64
	// shares has what its root keeps in packs.
	shares []packs.Share
}

// shares has the part of each user's quota that their cached steps take on this node.
type shares struct {
	// outdated says that results have come or gone, or may now be dropped.
	outdated atomic.Bool

	mu    turn.Lock
	holds map[string]*catalog.Hold
}

// Claim has a result count for a user. image is the id of the one that it lies on.
func (c *Cache) Claim(key, user, image string) {
	data, _ := json.Marshal(owner{User: user, Image: image})
	path := filepath.Join(c.cfg.Dir, key, ownerFile)
	if stored, _ := os.ReadFile(path); !slices.Equal(stored, data) {
		_ = os.WriteFile(path, data, 0o600)
	}
}

// results lists each user's, the least recently used first.
func (c *Cache) results() map[string][]result {
	byUser := map[string][]result{}
	entries, _ := os.ReadDir(c.cfg.Dir)
	for _, entry := range entries {
		r, dir := result{key: entry.Name()}, filepath.Join(c.cfg.Dir, entry.Name())
		data, _ := os.ReadFile(filepath.Join(dir, ownerFile))
		info, err := entry.Info()
		if err != nil || json.Unmarshal(data, &r.owner) != nil {
			continue
		}
		r.used = info.ModTime()
		r.diskBytes, r.rootBytes = cowfs.Allocated(filepath.Join(dir, vmm.DiskFile)), cowfs.Allocated(filepath.Join(dir, vmm.RootFile))
		root, _ := packs.Describe(filepath.Join(dir, vmm.RootFile))
		r.shares = root.Shares()
		byUser[r.User] = append(byUser[r.User], r)
	}
	for _, results := range byUser {
		slices.SortFunc(results, func(a, b result) int { return a.used.Compare(b.used) })
	}
	return byUser
}

// usageOf includes each image that only steps keep on the node.
func usageOf(cat *catalog.Catalog, results []result) (u warren.Usage) {
	counted, packed := map[string]bool{}, map[string]int64{}
	for _, r := range results {
		u.FSCapacityBytes += r.diskBytes
		if !counted[r.Image] && !cat.ImageInUse(r.Image) {
			u.FSCapacityBytes += r.rootBytes
			for _, share := range r.shares {
				packed[share.Pack] = min(packed[share.Pack]+share.Bytes, share.PackBytes)
			}
		}
		counted[r.Image] = true
	}
	for _, bytes := range packed {
		u.FSCapacityBytes += bytes
	}
	return u
}

// ChargesStale reports whether [Cache.Charge] has work to do. It is quick.
func (c *Cache) ChargesStale() bool {
	c.shares.mu.Lock()
	defer c.shares.mu.Unlock()
	for _, hold := range c.shares.holds {
		if hold.Exceeded() {
			return true
		}
	}
	return c.shares.outdated.Load()
}

// Charge has each user's quota count their cached steps, and drops those that it has no room for.
func (c *Cache) Charge(ctx context.Context) {
	s, cat := &c.shares, c.cfg.Catalog
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outdated.Store(false)
	byUser := c.results()
	for user := range byUser {
		if s.holds[user] == nil {
			s.holds[user] = cat.Hold("steps/"+cat.Self()+"/"+user, user, warren.UsageSteps)
		}
	}
	for user, hold := range s.holds {
		if len(c.fit(ctx, hold, byUser[user])) == 0 {
			hold.Release(ctx)
			delete(s.holds, user)
		}
	}
}

// fit drops a user's results, in order, until their quota has room for the rest. It returns those.
func (c *Cache) fit(ctx context.Context, hold *catalog.Hold, results []result) []result {
	next := 0
	for {
		err := hold.Set(ctx, usageOf(c.cfg.Catalog, results))
		if next == len(results) || err == nil && !hold.Exceeded() {
			return results
		}
		if c.drop(results[next].key) {
			results = slices.Delete(results, next, next+1)
		} else {
			next++
		}
	}
}
