package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node"
)

var errBuildingDefault = errors.New("the default template is being built")

// defaultSnapshot keeps the snapshot that a create uses when it names none.
type defaultSnapshot struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	node    defaultSnapshotNode
	tasks   *tasks
	log     *slog.Logger

	readiness *Readiness
	shapes    *shapes
	drafts    *snapshotDrafts

	// offer stands for the default snapshot that this node would make.
	offer atomic.Pointer[string]
}

// defaultSnapshotNode is what [defaultSnapshot] needs of this node.
type defaultSnapshotNode interface {
	LoadImage(ctx context.Context, src node.ImageSource, progress func(string)) (image images.Image, release func(), err error)
	Prepare(context.Context, catalog.Snapshot, warren.Shape) error
}

// start publishes the default snapshot, and builds its template in the
// background. A create that comes sooner waits for that same build.
func (d *defaultSnapshot) start(ctx context.Context) {
	snapshot, err := d.publish(ctx)
	d.readiness.setUnready(cmp.Or(err, errBuildingDefault))
	d.tasks.start(func() {
		for wait := 5 * time.Second; ; wait = min(2*wait, 10*time.Minute) {
			if err == nil {
				err = d.node.Prepare(d.tasks.ctx, snapshot, d.shapes.defaultFor(snapshot))
				if err != nil {
					err = fmt.Errorf("build the default template: %w", err)
				}
			}
			if d.tasks.ctx.Err() != nil {
				return
			}
			d.readiness.setUnready(err)
			if err == nil {
				d.cluster.Advance(membership.Ready)
				return
			}
			d.log.Error("the node is not ready", "error", err, "next_try_in", wait)
			sleep(d.tasks.ctx, wait)
			snapshot, err = d.publish(d.tasks.ctx)
		}
	})
}

// publish makes the default snapshot match the assets and the operator's
// settings. An earlier one stays for as long as sandboxes use it.
func (d *defaultSnapshot) publish(ctx context.Context) (_ catalog.Snapshot, err error) {
	family := d.catalog.SnapshotsNamed(systemUser, warren.DefaultSnapshot)
	i := slices.IndexFunc(family, func(s catalog.Snapshot) bool { return len(s.Tags) > 0 })
	// Each node builds its own default image, so they differ. The cluster's stays until a node's own changes.
	shared := i >= 0 && d.catalog.Clustered() && len(d.catalog.Present(family[i].Holders)) > 0
	image, release, err := d.node.LoadImage(ctx, node.ImageSource{}, nil)
	if err != nil && shared {
		return family[i], nil
	} else if err != nil {
		return catalog.Snapshot{}, err
	}
	defer release()
	offer, last := offerOf(image.ID, d.shapes.defaults.FSCapacityBytes), d.catalog.Member(d.catalog.Self()).DefaultOffer
	defer func() {
		if err == nil {
			d.noteOffer(ctx, offer)
		}
	}()
	if i < 0 || offer != offerOf(family[i].Image, family[i].FSCapacityBytes) && (!shared || last != "" && last != offer) {
		snapshot, err := d.drafts.describe(Caller{User: systemUser}, NewSnapshot{
			Name: warren.DefaultSnapshot, Shared: true, Description: "Debian, with Python, git, a C compiler and Docker",
		})
		if err != nil {
			return snapshot, err
		}
		takeImage(&snapshot, image)
		markReady(&snapshot)
		if err := d.catalog.CreateSnapshot(ctx, snapshot); err != nil {
			return snapshot, err
		}
		i, family = len(family), append(family, snapshot)
	}
	for _, old := range family {
		if old.ID != family[i].ID && !d.catalog.SnapshotInUse(old.ID) {
			// One that a create takes just now is left for the next start.
			_ = d.catalog.DeleteSnapshot(ctx, old.ID)
		}
	}
	return family[i], nil
}

func offerOf(image string, disk int64) string { return fmt.Sprint(image, " ", disk) }

// noteOffer lets a node in a cluster tell, at a later start, that its default has changed.
func (d *defaultSnapshot) noteOffer(ctx context.Context, offer string) {
	d.offer.Store(&offer)
	if d.catalog.Member(d.catalog.Self()).Name == "" {
		return
	}
	_, err := d.catalog.UpdateNode(ctx, d.catalog.Self(), func(n *catalog.Node) error {
		n.DefaultOffer = offer
		return nil
	})
	if err != nil {
		d.log.Warn("record the node's default snapshot", "error", err)
	}
}

// repeatOffer records the last offer again, for a node that stood alone when it made it.
func (d *defaultSnapshot) repeatOffer(ctx context.Context) {
	if offer := d.offer.Load(); offer != nil {
		d.noteOffer(ctx, *offer)
	}
}
