package template

import (
	"slices"
	"time"

	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/node/tenant"
)

const (
	// A packed image has shown that it is worth a template of its own once it has been used on that many occasions.
	// Creates within occasionTime of the first are one, since a burst is over before a template could serve it.
	occasionsForTemplate = 3
	occasionTime         = 5 * time.Second
	// maxCounted bounds the recipes whose uses are counted.
	maxCounted = 1 << 16
)

// occasions counts the uses that have gone without an optional template.
type occasions struct {
	count  int
	latest time.Time
}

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

// countCreate builds one optional template at a time, so that those which creates wait for always find a slot.
func (c *Cache) countCreate(w wanted, r Recipe) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.uses) >= maxCounted {
		clear(c.uses)
	}
	uses := c.uses[w]
	if time.Since(uses.latest) >= occasionTime {
		uses = occasions{count: uses.count + 1, latest: time.Now()}
		c.uses[w] = uses
	}
	if uses.count < occasionsForTemplate || c.buildsOptional || c.open.Err() != nil {
		return
	}
	c.buildsOptional = true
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
		delete(c.uses, w)
		c.buildsOptional = false
	})
}

// Optional lists the templates that their sandboxes can start without.
func (c *Cache) Optional() []lru.Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries(slices.DeleteFunc(c.all(), func(t *Template) bool { return !t.Optional }))
}
