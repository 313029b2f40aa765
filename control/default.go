package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node"
)

// offerDefault publishes the default snapshot, and builds its template in the
// background. A create that comes sooner waits for that same build.
func (c *Control) offerDefault(ctx context.Context) {
	snapshot, err := c.publishDefault(ctx)
	c.unready = errors.New("the default template is being built")
	if err != nil {
		c.unready = err
	}
	c.workers.Go(func() {
		for wait := 5 * time.Second; ; wait = min(2*wait, 10*time.Minute) {
			if err == nil {
				if err = c.node.Prepare(c.ctx, snapshot, c.defaultShape(snapshot)); err != nil {
					err = fmt.Errorf("build the default template: %w", err)
				}
			}
			if c.ctx.Err() != nil {
				return
			}
			c.mu.Lock()
			c.unready = err
			c.mu.Unlock()
			if err == nil {
				return
			}
			c.cfg.Log.Error("the node is not ready", "error", err, "next_try_in", wait)
			pause(c.ctx, wait)
			snapshot, err = c.publishDefault(c.ctx)
		}
	})
}

// publishDefault makes the default snapshot match the assets and the operator's
// settings. An earlier one stays for as long as sandboxes use it.
func (c *Control) publishDefault(ctx context.Context) (catalog.Snapshot, error) {
	image, release, err := c.node.LoadImage(ctx, node.ImageSource{}, nil)
	if err != nil {
		return catalog.Snapshot{}, err
	}
	defer release()
	family := c.catalog.SnapshotsNamed(systemUser, warren.DefaultSnapshot)
	i := slices.IndexFunc(family, func(s catalog.Snapshot) bool {
		return len(s.Tags) > 0 && s.Image == image.ID && s.FSCapacityBytes == c.cfg.Default.FSCapacityBytes
	})
	if i < 0 {
		snapshot, err := c.describeSnapshot(Caller{User: systemUser}, NewSnapshot{
			Name: warren.DefaultSnapshot, Shared: true, Description: "Debian, with Python, pip, git and curl",
		})
		if err != nil {
			return snapshot, err
		}
		takeImage(&snapshot, image)
		markReady(&snapshot)
		if err := c.catalog.CreateSnapshot(ctx, snapshot); err != nil {
			return snapshot, err
		}
		i, family = len(family), append(family, snapshot)
	}
	for _, old := range family {
		if old.ID != family[i].ID && !c.catalog.SnapshotInUse(old.ID) {
			// One that a create takes just now is left for the next start.
			_ = c.catalog.DeleteSnapshot(ctx, old.ID)
		}
	}
	return family[i], nil
}
