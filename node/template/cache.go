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
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/internal/flight"
	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	formatVersion = 2
	manifestFile  = "template.json"
)

// Recipe is what a template is made from. With no snapshot and no image, it is that of a blank template.
type Recipe struct {
	SnapshotID string
	// Tenant keeps a template from other users, since clones share memory and their kernel's secrets.
	Tenant tenant.ID
	Image  images.Image
	Shape  warren.Shape
	// Disk is the writable disk that a captured snapshot holds. Empty means a new one.
	Disk string
	// PackBytes, for a blank template, is [vmm.Spec.BlankPackBytes].
	PackBytes int64
	// Volumes are devices that the template has and doesn't mount. Its clones have those of their volumes in their place.
	Volumes []VolumeDevice
}

// Blank reports whether the template has no root. Its clones can be given any packed one.
func (r Recipe) Blank() bool { return r.SnapshotID == "" }

// manifest is the stored description of a template. It is written last, and so marks the template as complete.
type manifest struct {
	Version    int          `json:"version"`
	Key        string       `json:"key"`
	Platform   string       `json:"platform"`
	SnapshotID string       `json:"snapshot_id"`
	Shape      warren.Shape `json:"shape"`
	// Tenant is empty until the template is first needed. It then never changes.
	Tenant tenant.ID `json:"tenant,omitempty"`
	// Optional says that its sandboxes can start without it.
	Optional bool `json:"optional,omitempty"`
}

func (m manifest) write(dir string) error {
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, manifestFile), data, 0o600)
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

// Config is what a cache is made of.
type Config struct {
	Dir      string
	Booter   boot.Booter
	Captures *capture.Store
	// Tenants has the files that a template's machine and its clones map.
	Tenants *tenant.Store
	// Platform stands for all that every template depends on.
	Platform string
	// Pressure says why the node should do no work that can wait, if it shouldn't.
	Pressure func() error
	// Grew is called after each build.
	Grew func()
}

// Cache builds templates and keeps them.
type Cache struct {
	Config
	builds flight.Group[struct{}]
	// slots bounds the builds that run at once.
	slots chan struct{}
	// open ends at [Cache.Close], and the background builds with it.
	open       context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup

	mu sync.Mutex
	// templates holds each recipe's, by its key and then by tenant.
	templates map[string]map[tenant.ID]*Template
	uses      map[wanted]occasions
	// buildsOptional is set during the build of an optional template.
	buildsOptional bool
}

// Open loads the templates in a directory. Those of another platform, and builds that were cut short, are removed.
func Open(ctx context.Context, cfg Config) (*Cache, error) {
	c := &Cache{
		Config: cfg, slots: make(chan struct{}, max(runtime.NumCPU()/2, 2)),
		templates: map[string]map[tenant.ID]*Template{}, uses: map[wanted]occasions{},
	}
	c.open, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(c.Dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		t := at(filepath.Join(c.Dir, entry.Name()))
		data, _ := os.ReadFile(filepath.Join(t.Dir, manifestFile))
		complete := json.Unmarshal(data, &t.manifest) == nil
		if complete && t.Version == formatVersion && t.Platform == c.Platform && c.templates[t.Key][t.Tenant] == nil {
			if info, err := entry.Info(); err == nil {
				t.used = info.ModTime()
			}
			c.enter(t)
			continue
		}
		m, err := c.Booter.Adopt(ctx, t.machineDir(), t.console())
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

// Close ends the builds that nobody waits for.
func (c *Cache) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.background.Wait()
}

func at(dir string) *Template { return &Template{Dir: dir, Disk: filepath.Join(dir, vmm.DiskFile)} }

func (t *Template) machineDir() string   { return filepath.Join(t.Dir, "machine") }
func (t *Template) console() vmm.Console { return vmm.Console(filepath.Join(t.Dir, "console.log")) }

// enter, remove and all need the cache's lock.
func (c *Cache) enter(t *Template) {
	if c.templates[t.Key] == nil {
		c.templates[t.Key] = map[tenant.ID]*Template{}
	}
	c.templates[t.Key][t.Tenant] = t
}

func (c *Cache) remove(t *Template) {
	delete(c.templates[t.Key], t.Tenant)
	if len(c.templates[t.Key]) == 0 {
		delete(c.templates, t.Key)
	}
}

// all lists the templates, the most recently used first.
func (c *Cache) all() (all []*Template) {
	for _, byTenant := range c.templates {
		all = slices.AppendSeq(all, maps.Values(byTenant))
	}
	slices.SortFunc(all, func(a, b *Template) int { return b.used.Compare(a.used) })
	return all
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
	manifestErr := os.Remove(filepath.Join(t.Dir, manifestFile))
	dirErr := os.RemoveAll(t.Dir)
	if err := errors.Join(manifestErr, dirErr); err != nil {
		c.Booter.Log.Warn("remove a template", "error", err)
	}
}

// Snapshots returns each template's snapshot, by the name of its directory. A blank one's is empty.
func (c *Cache) Snapshots() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	ids := map[string]string{}
	for _, t := range c.all() {
		ids[filepath.Base(t.Dir)] = t.SnapshotID
	}
	return ids
}

// Cached lists the templates, less the most recently used one of each recipe that keep picks.
func (c *Cache) Cached(keep func(*Template) bool) []lru.Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := map[string]bool{}
	return c.entries(slices.DeleteFunc(c.all(), func(t *Template) bool {
		keeps := !kept[t.Key] && keep(t)
		kept[t.Key] = kept[t.Key] || keeps
		return keeps
	}))
}

// entries needs the cache's lock.
func (c *Cache) entries(templates []*Template) (entries []lru.Entry) {
	for _, t := range templates {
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
	for _, t := range c.all() {
		if unwanted(t) {
			c.remove(t)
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
