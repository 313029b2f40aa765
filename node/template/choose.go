package template

import (
	"slices"

	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/node/tenant"
)

const (
	// createsForTemplate is the create at which a packed image has shown that it is worth a template of its own.
	createsForTemplate = 3
	// maxCounted bounds the recipes whose creates are counted.
	maxCounted = 1 << 16
)

// wanted stands for one tenant's template of a recipe.
type wanted struct {
	key    string
	tenant tenant.ID
}

// optional reports whether a recipe is only a packed image. A node can have thousands, and most are used once or twice.
func (r Recipe) optional() bool { return r.Image.Packed() && r.Disk == "" }

// Required returns the recipe of the template that a first create needs, or false if that boots without one.
func (r Recipe) Required() (Recipe, bool) {
	if !r.optional() {
		return r, true
	}
	// A shared snapshot is a tenant by itself, so a blank template would serve no other image.
	_, isShared := r.Tenant.Snapshot()
	return Recipe{Tenant: r.Tenant, Shape: r.Shape}, !isShared
}

// Choose returns the recipe of the template that a create is to clone, or false if it is to boot.
// It begins the build of an optional template that has been wanted often enough.
func (c *Cache) Choose(r Recipe) (Recipe, bool) {
	if !r.optional() {
		return r, true
	}
	key, err := c.key(r)
	if err != nil || c.has(key, r.Tenant) {
		return r, true
	}
	c.countCreate(wanted{key, r.Tenant}, r)
	return r.Required()
}

func (c *Cache) countCreate(w wanted, r Recipe) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.creates) >= maxCounted {
		clear(c.creates)
	}
	c.creates[w]++
	if c.creates[w] != createsForTemplate || c.open.Err() != nil {
		return
	}
	c.background.Go(func() {
		err := c.Pressure()
		if err == nil {
			err = c.Prepare(c.open, r)
		}
		if err != nil && c.open.Err() == nil {
			c.Booter.Log.Warn("an image goes on without a template of its own", "snapshot", r.SnapshotID, "error", err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.creates, w)
	})
}

// Optional lists the templates that their sandboxes can start without.
func (c *Cache) Optional() []lru.Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries(slices.DeleteFunc(c.all(), func(t *Template) bool { return !t.Optional }))
}
