// Package template keeps the frozen machines that sandboxes are cloned from.
// A template is only a cache: any can be dropped, and built again.
//
// It is implementation, and no part of Warren's Go API.
package template

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/flight"
	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	formatVersion = 1
	manifestFile  = "template.json"
)

// Recipe is what a template is made from.
type Recipe struct {
	// SnapshotID keeps a template among those who may use its snapshot, since
	// clones share memory.
	SnapshotID string
	Image      images.Image
	Shape      warren.Shape
	// Disk is the writable disk that a captured snapshot holds. Empty means a new one.
	Disk string
}

// manifest is written last, and so marks a template as whole.
type manifest struct {
	Version    int          `json:"version"`
	Key        string       `json:"key"`
	Platform   string       `json:"platform"`
	SnapshotID string       `json:"snapshot_id"`
	Shape      warren.Shape `json:"shape"`
}

// Template is a directory for [vmm.Spec], and the disk that goes with its memory.
type Template struct {
	Dir, Disk string
	manifest

	// Silences counts the clones in a row whose guests never answered.
	Silences atomic.Int32

	// The cache's lock guards these.
	users   int
	used    time.Time
	evicted bool
	// bytes is its size, once that has been asked for.
	bytes int64
}

// Cache builds templates and keeps them.
type Cache struct {
	dir      string
	booter   boot.Booter
	platform string
	// grew is called after each build.
	grew   func()
	builds flight.Group[struct{}]
	// slots bounds the builds that run at once.
	slots chan struct{}

	mu        sync.Mutex
	templates map[string]*Template
}

// Open loads the templates in dir. platform stands for all that every template
// depends on; those of another, and builds that were cut short, are removed.
func Open(ctx context.Context, dir string, booter boot.Booter, platform string, grew func()) (*Cache, error) {
	c := &Cache{dir: dir, booter: booter, platform: platform, grew: grew, slots: make(chan struct{}, max(runtime.NumCPU()/2, 2)), templates: map[string]*Template{}}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		t := at(filepath.Join(dir, entry.Name()))
		data, _ := os.ReadFile(filepath.Join(t.Dir, manifestFile))
		if json.Unmarshal(data, &t.manifest) == nil && t.Version == formatVersion && t.Platform == platform && c.templates[t.Key] == nil {
			if info, err := entry.Info(); err == nil {
				t.used = info.ModTime()
			}
			c.templates[t.Key] = t
			continue
		}
		m, err := booter.Adopt(ctx, t.machineDir(), t.console())
		if m != nil {
			err = m.Destroy(ctx)
		}
		if err == nil {
			err = os.RemoveAll(t.Dir)
		}
		if err != nil {
			return nil, fmt.Errorf("remove an unfinished template: %w", err)
		}
	}
	return c, nil
}

func at(dir string) *Template { return &Template{Dir: dir, Disk: filepath.Join(dir, vmm.DiskFile)} }

func (t *Template) machineDir() string   { return filepath.Join(t.Dir, "machine") }
func (t *Template) console() vmm.Console { return vmm.Console(filepath.Join(t.Dir, "console.log")) }

// Get returns a recipe's template, and builds it if need be. Its files stay
// until release, and a clone needs them only until it has started.
func (c *Cache) Get(ctx context.Context, r Recipe) (_ *Template, release func(), err error) {
	plan, err := c.booter.Plan(vmm.Spec{Shape: r.Shape, Root: r.Image.RootDisk})
	if err != nil {
		return nil, nil, err
	}
	// A guest's memory holds parts of its root disk, so one that was pulled again gets a new template.
	root, err := os.Stat(r.Image.RootDisk)
	if err != nil {
		return nil, nil, err
	}
	key := digest.FromString(fmt.Sprintf("%s %s %s %d %+v", c.platform, r.SnapshotID, r.Image.ID, root.ModTime().UnixNano(), plan)).Encoded()
	for built := false; ; built = true {
		if t := c.take(key); t != nil {
			if built {
				return t, sync.OnceFunc(func() { c.release(t); c.grew() }), nil
			}
			return t, sync.OnceFunc(func() { c.release(t) }), nil
		}
		_, err := c.builds.Do(ctx, key, nil, func(ctx context.Context, _ func(string)) (struct{}, error) {
			return struct{}{}, c.add(ctx, r, key)
		})
		if err != nil {
			return nil, nil, err
		}
	}
}

func (c *Cache) take(key string) *Template {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.templates[key]
	if t != nil {
		t.users++
		t.used = time.Now()
	}
	return t
}

func (c *Cache) release(t *Template) {
	c.mu.Lock()
	t.users--
	unwanted := t.evicted && t.users == 0
	c.mu.Unlock()
	if !unwanted {
		return
	}
	// Without its manifest, what can't be removed now goes at the next start.
	if err := errors.Join(os.Remove(filepath.Join(t.Dir, manifestFile)), os.RemoveAll(t.Dir)); err != nil {
		c.booter.Log.Warn("remove a template", "error", err)
	}
}

func (c *Cache) add(ctx context.Context, r Recipe, key string) error {
	// A build that ended just before this one began has done the work.
	if t := c.take(key); t != nil {
		c.release(t)
		return nil
	}
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	t, err := c.build(ctx, r, manifest{Version: formatVersion, Key: key, Platform: c.platform, SnapshotID: r.SnapshotID, Shape: r.Shape})
	if err != nil {
		return err
	}
	c.mu.Lock()
	t.used = time.Now()
	c.templates[key] = t
	c.mu.Unlock()
	return nil
}

// Snapshots returns each template's snapshot, by the name of its directory.
func (c *Cache) Snapshots() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	ids := map[string]string{}
	for _, t := range c.templates {
		ids[filepath.Base(t.Dir)] = t.SnapshotID
	}
	return ids
}

// Cached lists the templates, less those that keep picks.
func (c *Cache) Cached(keep func(*Template) bool) (entries []lru.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.templates {
		if keep(t) {
			continue
		}
		if t.bytes == 0 {
			t.bytes = cowfs.Allocated(t.Dir)
		}
		entries = append(entries, lru.Entry{Bytes: t.bytes, Used: t.used, Drop: func() (dropped bool) {
			c.Evict(func(other *Template) bool {
				unused := other == t && t.users == 0
				dropped = dropped || unused
				return unused
			})
			return dropped
		}})
	}
	return entries
}

// Evict drops the templates that unwanted picks. Their clones carry on.
func (c *Cache) Evict(unwanted func(*Template) bool) {
	var dropped []*Template
	c.mu.Lock()
	for key, t := range c.templates {
		if unwanted(t) {
			delete(c.templates, key)
			t.evicted = true
			t.users++
			dropped = append(dropped, t)
		}
	}
	c.mu.Unlock()
	for _, t := range dropped {
		c.release(t)
	}
}
