// Package stepcache keeps the disks that builds leave, so that a later build can go on from them. Each result
// counts against its user's quota, and any that no build needs can be dropped.
//
// It is implementation, and no part of Warren's Go API.
package stepcache

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/internal/turn"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/vmm"
)

// Config is what a cache is made of.
type Config struct {
	// Dir holds a directory for each result.
	Dir      string
	Catalog  *catalog.Catalog
	Captures *capture.Store
	// Grew is called when the cache has.
	Grew func()
}

// Cache holds results by key.
type Cache struct {
	cfg    Config
	shares shares

	mu sync.Mutex
	// held counts the builds that need each result.
	held map[string]int
	// replacing has a lock for each result that is held. It is taken while that is replaced, or must not be.
	replacing map[string]*turn.Lock
}

// Open makes the cache's directory.
func Open(cfg Config) (*Cache, error) {
	c := &Cache{cfg: cfg, held: map[string]int{}, replacing: map[string]*turn.Lock{}}
	c.shares.holds = map[string]*catalog.Hold{}
	return c, os.MkdirAll(cfg.Dir, 0o700)
}

// Key names what its inputs determine.
func Key(inputs ...any) string { return digest.FromString(fmt.Sprintf("%#v", inputs)).Encoded() }

// hold keeps results in the cache, or lets them go.
func (c *Cache) hold(keys []string, by int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range keys {
		c.held[key] += by
		if c.held[key] == 0 {
			delete(c.held, key)
			delete(c.replacing, key)
		}
	}
}

// lock keeps a result from being replaced or dropped by anything else.
func (c *Cache) lock(key string) (unlock func()) {
	c.hold([]string{key}, 1)
	c.mu.Lock()
	if c.replacing[key] == nil {
		c.replacing[key] = &turn.Lock{}
	}
	lock := c.replacing[key]
	c.mu.Unlock()
	lock.Lock()
	return func() {
		lock.Unlock()
		c.hold([]string{key}, -1)
	}
}

// Pins are the results that one build may still need.
type Pins struct {
	cache *Cache
	keys  []string
	// first is the index of the first key that is still held.
	first int
}

// Pin keeps results, those that are yet to be made too, until they are released.
func (c *Cache) Pin(keys ...string) *Pins {
	c.hold(keys, 1)
	return &Pins{cache: c, keys: keys}
}

// ReleaseBefore lets go of the results whose keys came before an index.
func (p *Pins) ReleaseBefore(i int) {
	p.cache.hold(p.keys[p.first:i], -1)
	p.first = i
}

// Release lets go of the rest, at the end of a build.
func (p *Pins) Release() {
	p.ReleaseBefore(len(p.keys))
	p.cache.shares.outdated.Store(true)
	p.cache.cfg.Grew()
}

// drop removes a result, unless a build needs it.
func (c *Cache) drop(key string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held[key] > 0 || os.RemoveAll(filepath.Join(c.cfg.Dir, key)) != nil {
		return false
	}
	c.shares.outdated.Store(true)
	return true
}

// Recall returns a result, or nil if that is gone or damaged.
func (c *Cache) Recall(ctx context.Context, key string) *capture.Capture {
	dir := filepath.Join(c.cfg.Dir, key)
	result, err := c.cfg.Captures.Load(ctx, dir, "", false)
	if err != nil {
		return nil
	}
	_ = os.Chtimes(dir, time.Time{}, time.Now())
	return result
}

// Borrow is [Cache.Recall] for a result that another build may replace. It returns a staged capture, which the caller removes.
func (c *Cache) Borrow(ctx context.Context, key string) (*capture.Capture, error) {
	unlock := c.lock(key)
	defer unlock()
	result := c.Recall(ctx, key)
	if result == nil {
		return nil, nil
	}
	return c.cfg.Captures.OverDisk(ctx, result.Root(), result.Disk())
}

// Remember keeps a staged capture as a result, unless there is one and it is not to be replaced. It returns the result.
func (c *Cache) Remember(ctx context.Context, key string, staged *capture.Capture, replace bool) (*capture.Capture, error) {
	// Two builds can begin with the same steps, and run at once.
	unlock := c.lock(key)
	defer unlock()
	if !replace {
		if other := c.Recall(ctx, key); other != nil {
			staged.Remove()
			return other, nil
		}
	}
	if err := c.replace(ctx, key, staged); err != nil {
		staged.Remove()
		return nil, err
	}
	return staged, nil
}

// replace keeps the old result until the new one is whole, which can take long.
func (c *Cache) replace(ctx context.Context, key string, staged *capture.Capture) error {
	pins := []string{key + ".new"}
	c.hold(pins, 1)
	defer c.hold(pins, -1)
	dir := filepath.Join(c.cfg.Dir, key)
	if err := os.RemoveAll(dir + ".new"); err != nil {
		return err
	}
	if err := c.cfg.Captures.Finalize(ctx, staged, dir+".new"); err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.Rename(staged.Dir, dir); err != nil {
		return err
	}
	staged.Dir = dir
	return nil
}

// Forget removes a result that builds only ever borrow, and reports whether there was one.
func (c *Cache) Forget(key string) bool {
	unlock := c.lock(key)
	defer unlock()
	dir := filepath.Join(c.cfg.Dir, key)
	if _, err := os.Stat(dir); err != nil {
		return false
	}
	return os.RemoveAll(dir) == nil
}

// Cached lists the results, less the root disks that they share with their images.
func (c *Cache) Cached() (entries []lru.Entry) {
	dirs, _ := os.ReadDir(c.cfg.Dir)
	for _, entry := range dirs {
		info, err := entry.Info()
		if err != nil {
			continue
		}
		dir := filepath.Join(c.cfg.Dir, entry.Name())
		entries = append(entries, lru.Entry{Bytes: cowfs.Allocated(filepath.Join(dir, vmm.DiskFile)), Used: info.ModTime(), Drop: func() bool {
			return c.drop(entry.Name())
		}})
	}
	return entries
}
