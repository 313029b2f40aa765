package template

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/node/vmm"
)

// Get returns the template of a recipe's tenant, and builds it if need be. Its
// files stay until release, and a clone needs them only until it has started.
func (c *Cache) Get(ctx context.Context, r Recipe) (_ *Template, release func(), err error) {
	key, err := c.key(r)
	if err != nil {
		return nil, nil, err
	}
	for built := false; ; built = true {
		t, err := c.take(key, r.Tenant)
		if err != nil {
			return nil, nil, err
		}
		if t != nil {
			return t, sync.OnceFunc(func() {
				c.release(t)
				if built {
					c.Grew()
				}
			}), nil
		}
		// A recipe's first template is built for no tenant, so that a create
		// joins the build that the node began as it started. A packed image's packs depend on the tenant.
		owner := r.Tenant
		if !c.has(key, "") && !r.Image.Packed() && len(r.Volumes) == 0 {
			owner = ""
		}
		if err := c.ensure(ctx, r, key, owner); err != nil {
			return nil, nil, err
		}
	}
}

// Prepare builds the template of a recipe's tenant ahead of its use. With no tenant it builds
// one for the first tenant who needs it, unless any has a template of the recipe already.
func (c *Cache) Prepare(ctx context.Context, r Recipe) error {
	if r.Tenant != "" {
		_, release, err := c.Get(ctx, r)
		if err != nil {
			return err
		}
		release()
		return nil
	}
	key, err := c.key(r)
	if err != nil {
		return err
	}
	defer c.Grew()
	return c.ensure(ctx, r, key, "")
}

// key covers all of a recipe but its tenant.
func (c *Cache) key(r Recipe) (string, error) {
	plan, err := c.Booter.Plan(vmm.Spec{Shape: r.Shape, Root: r.Image.RootDisk, Blank: r.Blank(), BlankPackBytes: r.PackBytes})
	if err != nil {
		return "", err
	}
	if r.Blank() {
		return digest.FromString(fmt.Sprintf("%s %+v", c.Platform, plan)).Encoded(), nil
	}
	// A guest's memory holds parts of its root disk, so one that was pulled again gets a new template.
	root, err := os.Stat(r.Image.RootDisk)
	if err != nil {
		return "", err
	}
	inputs := fmt.Sprintf("%s %s %s %d %+v %+v", c.Platform, r.SnapshotID, r.Image.ID, root.ModTime().UnixNano(), plan, r.Volumes)
	return digest.FromString(inputs).Encoded(), nil
}

// has reports whether the owner has a template of a recipe, or with no owner whether there is any.
func (c *Cache) has(key string, owner tenant.ID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if owner == "" {
		return len(c.templates[key]) > 0
	}
	return c.templates[key][owner] != nil
}

// take holds the tenant's template, or one that is nobody's yet. It returns nil if there is neither.
func (c *Cache) take(key string, id tenant.ID) (*Template, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.templates[key][id]
	if t == nil {
		t = c.templates[key][""]
	}
	if t == nil {
		return nil, nil
	}
	if t.Tenant != id {
		if err := c.assign(t, id); err != nil {
			return nil, err
		}
	}
	t.users++
	t.used = time.Now()
	return t, nil
}

// assign gives a template its tenant. That is on disk before any clone
// starts, so that the node can't give it to another after a restart.
func (c *Cache) assign(t *Template, id tenant.ID) error {
	assigned := t.manifest
	assigned.Tenant = id
	if err := assigned.write(t.Dir); err != nil {
		return fmt.Errorf("record whose the template is: %w", err)
	}
	c.remove(t)
	t.Tenant = id
	c.enter(t)
	return nil
}

// ensure builds a template for the owner unless [Cache.has] finds one, or joins the build that does.
func (c *Cache) ensure(ctx context.Context, r Recipe, key string, owner tenant.ID) error {
	_, err := c.builds.Do(ctx, key+" "+string(owner), nil, func(ctx context.Context, _ func(string)) (struct{}, error) {
		if c.has(key, owner) {
			return struct{}{}, nil
		}
		m := manifest{
			Version: formatVersion, Key: key, Platform: c.Platform, SnapshotID: r.SnapshotID, Shape: r.Shape,
			Tenant: owner, Optional: r.optional() || r.PackBytes > 0 || len(r.Volumes) > 0,
		}
		return struct{}{}, c.add(ctx, r, m)
	})
	return err
}

func (c *Cache) add(ctx context.Context, r Recipe, m manifest) error {
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	t, err := c.build(ctx, r, m)
	if err != nil {
		return err
	}
	c.mu.Lock()
	// The owner may have been given another one meanwhile, which its clones already share.
	surplus := c.templates[m.Key][m.Tenant] != nil
	if !surplus {
		t.used = time.Now()
		c.enter(t)
	}
	c.mu.Unlock()
	if surplus {
		return os.RemoveAll(t.Dir)
	}
	return nil
}
