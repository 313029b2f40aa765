package node

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node/vmm"
)

func (n *Node) openImages() error {
	bootsPacked, err := n.cfg.Assets.BootsPacked()
	if err != nil {
		return err
	}
	if !bootsPacked {
		n.cfg.Log.Warn("new images will share no files, because the guest kernel lacks EROFS or PCI hotplug; " +
			"run `sudo warren setup`, or build that kernel again")
	}
	n.bootsPacked = bootsPacked
	cfg := n.cfg.Images
	cfg.Dir, cfg.Floor = n.in(imagesDir), n.ledger
	cfg.Flatten = func() bool { return !bootsPacked || n.cfg.Catalog.Version() < catalog.PacksSince }
	if cfg.Roots, err = n.findRoots(); err != nil {
		return err
	}
	n.images, err = images.Open(cfg)
	return err
}

// findRoots lists the root disks of all captures and machines, even those that are set aside.
func (n *Node) findRoots() (roots []string, _ error) {
	for _, dir := range []string{sandboxesDir, snapshotsDir, stepsDir, replicasDir, incomingDir, quarantineDir} {
		// With the dot, a directory that is a symbolic link is walked too.
		err := filepath.WalkDir(n.in(dir)+"/.", func(path string, entry fs.DirEntry, err error) error {
			switch {
			case errors.Is(err, fs.ErrNotExist):
				return nil
			case err != nil:
				return err
			case entry.IsDir() && entry.Name() == vmm.WorkDir:
				// A hypervisor has been able to write there.
				return fs.SkipDir
			case entry.Type().IsRegular() && entry.Name() == vmm.RootFile:
				roots = append(roots, path)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return roots, nil
}

// ImageSource says where an image is. With none of Ref, Archive and Jupyter it is the default image.
type ImageSource struct {
	// Owner is the user who is to have it.
	Owner   string
	Ref     string
	Login   *images.Credentials
	Archive io.Reader
	// Private is that of [images.Archive].
	Private bool
	// Jupyter asks for the assets' Jupyter image.
	Jupyter bool
}

// LoadImage brings an image to the node. After release, only a snapshot that
// names it keeps it there.
func (n *Node) LoadImage(ctx context.Context, src ImageSource, progress func(string)) (_ images.Image, release func(), _ error) {
	defer n.cacheGrew()
	switch {
	case src.Archive != nil:
		return n.images.Import(ctx, images.Archive{Reader: src.Archive, Owner: src.Owner, Private: src.Private}, progress)
	case src.Ref != "":
		return n.images.Pull(ctx, src.Owner, src.Ref, src.Login, progress)
	case src.Jupyter && n.cfg.Assets.JupyterImage == "":
		return images.Image{}, nil, warren.Errorf(warren.ErrNotFound,
			"node %s has no Jupyter image; run `sudo warren setup` there, and restart it", n.cfg.Catalog.Self())
	case src.Jupyter:
		return n.images.Link(ctx, n.cfg.Assets.JupyterImage)
	case n.cfg.Assets.DefaultImage == "":
		return images.Image{}, nil, warren.Errorf(warren.ErrNotFound,
			"the node has no default image; name a snapshot, or run `sudo warren setup` and restart the node")
	}
	return n.images.Link(ctx, n.cfg.Assets.DefaultImage)
}

// HoldImage keeps an image that the node has until release.
func (n *Node) HoldImage(id string) (release func(), err error) {
	release = n.images.Hold(id)
	if _, err := n.images.Get(id); err != nil {
		release()
		return nil, warren.Errorf(warren.ErrConflict, "the image was removed from the node meanwhile; try again")
	}
	return release, nil
}

// ImageOf returns a snapshot's image, which it gets from another node if need be, and keeps until release.
func (n *Node) ImageOf(ctx context.Context, snapshot catalog.Snapshot) (_ images.Image, release func(), _ error) {
	return n.snapshots.Image(ctx, snapshot)
}
