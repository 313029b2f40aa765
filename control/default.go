package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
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
				c.cluster.Advance(membership.Ready)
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
func (c *Control) publishDefault(ctx context.Context) (_ catalog.Snapshot, err error) {
	family := c.catalog.SnapshotsNamed(systemUser, warren.DefaultSnapshot)
	i := slices.IndexFunc(family, func(s catalog.Snapshot) bool { return len(s.Tags) > 0 })
	// Each node builds its own default image, so they differ. The cluster's stays until a node's own changes.
	shared := i >= 0 && c.catalog.Clustered() && len(c.catalog.Present(family[i].Holders)) > 0
	image, release, err := c.node.LoadImage(ctx, node.ImageSource{}, nil)
	if err != nil && shared {
		return family[i], nil
	} else if err != nil {
		return catalog.Snapshot{}, err
	}
	defer release()
	offer, last := offerOf(image.ID, c.cfg.Default.FSCapacityBytes), c.catalog.Member(c.catalog.Self()).DefaultOffer
	defer func() {
		if err == nil {
			c.noteOffer(ctx, offer)
		}
	}()
	if i < 0 || offer != offerOf(family[i].Image, family[i].FSCapacityBytes) && (!shared || last != "" && last != offer) {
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

func offerOf(image string, disk int64) string { return fmt.Sprint(image, " ", disk) }

// noteOffer lets a node in a cluster tell, at a later start, that its default has changed.
func (c *Control) noteOffer(ctx context.Context, offer string) {
	if c.offer.Store(&offer); c.catalog.Member(c.catalog.Self()).Name == "" {
		return
	}
	_, err := c.catalog.UpdateNode(ctx, c.catalog.Self(), func(n *catalog.Node) error {
		n.DefaultOffer = offer
		return nil
	})
	if err != nil {
		c.cfg.Log.Warn("record the node's default snapshot", "error", err)
	}
}
