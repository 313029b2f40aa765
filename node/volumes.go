package node

import (
	"context"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/volume"
)

func (n *Node) openVolumes(ctx context.Context, booter boot.Booter, catalogIsCurrent bool) (err error) {
	n.volumes, err = volume.Open(ctx, volume.Config{
		QuarantineDir: n.in(quarantineDir), Versions: n.versions, Peers: n.replicas, Catalog: n.cfg.Catalog, Captures: n.captures,
		Templates: n.templates, Booter: booter, Capacity: n.ledger,
		CatalogIsCurrent: catalogIsCurrent, RestoredFromBackup: n.cfg.Cluster.RestoredFromBackup(),
	})
	if err != nil {
		return err
	}
	unwatch := n.cfg.Catalog.Watch(func(change catalog.Change) {
		if before, after, ok := catalog.Sides[catalog.Volume](change); ok && after.ID == "" {
			n.volumes.Forget(before.ID)
		}
	})
	n.closers = append(n.closers, n.volumes.Close, unwatch)
	return nil
}

// UseVolume is [volume.Store.Use].
func (n *Node) UseVolume(ctx context.Context, id string, write bool) (_ *client.Client, release func(), _ error) {
	return n.volumes.Use(ctx, id, write)
}

// SaveVolume returns once a volume has all that has been written to it on this node.
func (n *Node) SaveVolume(ctx context.Context, id string) error {
	if writer := n.cfg.Catalog.WriterOf(id); writer.Exists() {
		return n.Reconciler.SaveVolume(ctx, writer.ID, id)
	}
	return n.volumes.SaveEdits(ctx, id)
}
