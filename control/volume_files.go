package control

import (
	"context"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/sandbox"
)

// VolumeFiles gives a volume's creator a guest that has its files: the sandbox that writes it, or else a helper.
type VolumeFiles struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	node    volumeNode

	saver  *volumeSaver
	owners *Owners
	visits *Visits
}

// volumeNode is what [VolumeFiles] needs of this node.
type volumeNode interface {
	Use(ctx context.Context, id string) (agent *client.Client, release func(), err error)
	UseVolume(ctx context.Context, id string, write bool) (agent *client.Client, release func(), err error)
}

// OpenVolume is a guest that has a volume.
type OpenVolume struct {
	Guest *client.Client
	// Position is the volume's among the guest's.
	Position int
}

// Serve has a request for a volume's files served where they are. If that is on this node it calls
// serve, with a context that ends if the guest may no longer have effects. Otherwise it calls send with another's name.
func (f *VolumeFiles) Serve(
	ctx context.Context, caller Caller, ref string, write bool, send func(node string) error, serve func(context.Context, OpenVolume) error,
) error {
	v, err := findOwnVolume(f.catalog, caller, ref)
	if err != nil {
		return err
	}
	writer := f.catalog.WriterOf(v.ID)
	runs := writer.Desired == sandbox.WantRunning || writer.Migrating()
	if runs || write && writer.Resting() {
		return f.serveByWriter(ctx, writer, v, send, serve)
	}
	if writer.Exists() {
		if err := f.awaitWriter(ctx, v.ID, write); err != nil {
			return err
		}
	}
	node, err := f.helperNode(v.ID)
	if err != nil {
		return err
	}
	if node != f.catalog.Self() {
		return send(node)
	}
	agent, release, err := f.node.UseVolume(ctx, v.ID, write)
	if err != nil {
		return err
	}
	defer release()
	return serve(ctx, OpenVolume{Guest: agent})
}

// serveByWriter wakes the sandbox, as any request for its files does.
func (f *VolumeFiles) serveByWriter(
	ctx context.Context, writer sandbox.Record, v catalog.Volume, send func(node string) error, serve func(context.Context, OpenVolume) error,
) error {
	here, err := f.owners.Reach(ctx, writer.ID, true, send)
	if err != nil || !here {
		return err
	}
	ctx, leave := f.visits.Begin(ctx, writer.ID)
	defer leave()
	agent, release, err := f.node.Use(ctx, writer.ID)
	if err != nil {
		return err
	}
	defer release()
	return serve(ctx, OpenVolume{Guest: agent, Position: writer.PositionOf(v.ID)})
}

// awaitWriter waits for a sandbox that is coming to rest, or is being deleted, to save a volume.
func (f *VolumeFiles) awaitWriter(ctx context.Context, id string, write bool) error {
	if write {
		return f.saver.release(ctx, id)
	}
	return f.saver.save(ctx, id)
}

// helperNode returns the volume's editor, or else a node that needn't fetch it.
func (f *VolumeFiles) helperNode(id string) (string, error) {
	v, err := f.catalog.Volume(id)
	if err != nil {
		return "", err
	}
	if f.catalog.MayReturn(v.Editor) && !f.cluster.Answers(v.Editor) {
		return "", warren.Errorf(warren.ErrUnavailable, "node %s was writing volume %q, and doesn't answer", v.Editor, v.Name)
	}
	if f.catalog.MayReturn(v.Editor) {
		return v.Editor, nil
	}
	current, err := f.catalog.CurrentVersion(v)
	takesWork := func(node string) bool { return f.cluster.Answers(node) && !f.catalog.Member(node).Cordoned }
	if i := slices.IndexFunc(current.Holders, takesWork); i >= 0 {
		return current.Holders[i], nil
	}
	return f.catalog.Self(), err
}
