package template

import (
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// A packed image has shown that it is worth a template of its own once it has been used on that many occasions.
	// Creates within occasionTime of the first are one, since a burst is over before a template could serve it.
	occasionsForTemplate = 3
	occasionTime         = 5 * time.Second
	// A guest keeps a table of a 64th of each pmem device's size, which clones share only if their template had the device.
	// So a first pack that is this large, and in this many images, earns a blank template with a device of its size.
	minBlankPackBytes  = 128 << 20
	minBlankPackImages = 3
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
	isFirstUse := c.countCreate(wanted{key, r.Tenant}, r)
	blank, clones := r.Required()
	if !clones {
		return blank, false
	}
	return c.chooseBlank(blank, r.Image.RootDisk, isFirstUse), true
}

// chooseBlank returns the blank recipe that has a device for a root's first pack, if that has been built, and otherwise plain.
// Only an image's first use begins that build, since an image that is used again earns a template of its own.
func (c *Cache) chooseBlank(plain Recipe, root string, isFirstUse bool) Recipe {
	withPack := plain
	withPack.PackBytes = c.firstPackBytes(plain.Shape, root)
	if withPack.PackBytes < minBlankPackBytes {
		return plain
	}
	key, err := c.key(withPack)
	if err != nil {
		return plain
	}
	if c.has(key, plain.Tenant) {
		return withPack
	}
	if isFirstUse {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.buildOptional(wanted{key, plain.Tenant}, withPack)
	}
	return plain
}

// firstPackBytes returns the size of a root's first pack, or 0 if too few images have it, or no template could have its device.
func (c *Cache) firstPackBytes(shape warren.Shape, root string) int64 {
	// A hypervisor that can't add devices gives a clone all of them at fixed places.
	if !c.Booter.Hypervisor().AnnouncesDevices {
		return 0
	}
	packs, images, err := c.Tenants.PacksOf(root)
	if err != nil || images < minBlankPackImages {
		return 0
	}
	plan, err := c.Booter.Plan(vmm.Spec{Shape: shape, Root: root, Packed: &vmm.Packed{Packs: packs}})
	if err != nil || !plan.RootOnPmem {
		return 0
	}
	return plan.Image[1].Bytes
}

// countCreate reports whether the create is the first that wanted the template.
func (c *Cache) countCreate(w wanted, r Recipe) (isFirst bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.uses) >= maxCounted {
		clear(c.uses)
	}
	uses := c.uses[w]
	isFirst = uses.count == 0
	if time.Since(uses.latest) >= occasionTime {
		uses = occasions{count: uses.count + 1, latest: time.Now()}
		c.uses[w] = uses
	}
	if uses.count >= occasionsForTemplate {
		c.buildOptional(w, r)
	}
	return isFirst
}

// buildOptional needs the cache's lock. It builds one template at a time, so that those which creates wait for always find a slot.
func (c *Cache) buildOptional(w wanted, r Recipe) {
	if c.buildsOptional || c.open.Err() != nil {
		return
	}
	c.buildsOptional = true
	c.background.Go(func() {
		err := c.Pressure()
		if err == nil {
			err = c.Prepare(c.open, r)
		}
		if err != nil && c.open.Err() == nil {
			c.Booter.Log.Warn("creates go on without an optional template", "snapshot", r.SnapshotID, "error", err)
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
