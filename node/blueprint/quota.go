package blueprint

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
}

// shares has the part of each user's quota that their cached steps take on this node.
type shares struct {
	// outdated says that results have come or gone, or may now be dropped.
	outdated atomic.Bool

	mu    turn.Lock
	holds map[string]*catalog.Hold
}

// claim has a step's result count for the job's user.
func (b *Builder) claim(key string, j Job) {
	data, _ := json.Marshal(owner{User: j.Sandbox.CreatedBy, Image: j.Base.Image})
	path := filepath.Join(b.cfg.Dir, key, ownerFile)
	if stored, _ := os.ReadFile(path); !slices.Equal(stored, data) {
		_ = os.WriteFile(path, data, 0o600)
	}
}

// results lists each user's, the least recently used first.
func (b *Builder) results() map[string][]result {
	byUser := map[string][]result{}
	entries, _ := os.ReadDir(b.cfg.Dir)
	for _, entry := range entries {
		r, dir := result{key: entry.Name()}, filepath.Join(b.cfg.Dir, entry.Name())
		data, _ := os.ReadFile(filepath.Join(dir, ownerFile))
		info, err := entry.Info()
		if err != nil || json.Unmarshal(data, &r.owner) != nil {
			continue
		}
		r.used = info.ModTime()
		r.diskBytes, r.rootBytes = cowfs.Allocated(filepath.Join(dir, vmm.DiskFile)), cowfs.Allocated(filepath.Join(dir, vmm.RootFile))
		byUser[r.User] = append(byUser[r.User], r)
	}
	for _, results := range byUser {
		slices.SortFunc(results, func(a, b result) int { return a.used.Compare(b.used) })
	}
	return byUser
}

// usageOf includes each root disk that only steps keep on the node.
func usageOf(cat *catalog.Catalog, results []result) (u warren.Usage) {
	counted := map[string]bool{}
	for _, r := range results {
		u.FSCapacityBytes += r.diskBytes
		if !counted[r.Image] && !cat.ImageInUse(r.Image) {
			u.FSCapacityBytes += r.rootBytes
		}
		counted[r.Image] = true
	}
	return u
}

// ChargesStale reports whether [Builder.Charge] has work to do. It is quick.
func (b *Builder) ChargesStale() bool {
	b.shares.mu.Lock()
	defer b.shares.mu.Unlock()
	for _, hold := range b.shares.holds {
		if hold.Exceeded() {
			return true
		}
	}
	return b.shares.outdated.Load()
}

// Charge has each user's quota count their cached steps, and drops those that it has no room for.
func (b *Builder) Charge(ctx context.Context) {
	s, cat := &b.shares, b.cfg.Snapshots.Catalog()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outdated.Store(false)
	byUser := b.results()
	for user := range byUser {
		if s.holds[user] == nil {
			s.holds[user] = cat.Hold("steps/"+cat.Self()+"/"+user, user, warren.UsageSteps)
		}
	}
	for user, hold := range s.holds {
		if len(b.fit(ctx, hold, byUser[user])) == 0 {
			hold.Release(ctx)
			delete(s.holds, user)
		}
	}
}

// fit drops a user's results, in order, until their quota has room for the rest. It returns those.
func (b *Builder) fit(ctx context.Context, hold *catalog.Hold, results []result) []result {
	next := 0
	for {
		err := hold.Set(ctx, usageOf(b.cfg.Snapshots.Catalog(), results))
		if next == len(results) || err == nil && !hold.Exceeded() {
			return results
		}
		if b.drop(results[next].key) {
			results = slices.Delete(results, next, next+1)
		} else {
			next++
		}
	}
}
