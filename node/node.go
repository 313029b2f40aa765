// Package node is this machine's side of Warren: its images, templates and sandboxes.
//
// It is implementation, and no part of Warren's Go API.
package node

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/rollback"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/sandbox"
	"github.com/warren-sandbox/warren/node/template"
	"github.com/warren-sandbox/warren/node/vmm"
)

// Config is what a node is made of. Its Images and Capacity need no Dir.
type Config struct {
	// Dir is the data directory, by its real, absolute path.
	Dir         string
	Catalog     *catalog.Catalog
	Assets      *assets.Assets
	GuestBinary string
	Driver      vmm.Driver
	BootTimeout time.Duration
	Images      images.Config
	Capacity    capacity.Config
	Log         *slog.Logger
}

// Node runs this machine's sandboxes.
type Node struct {
	*sandbox.Manager
	cfg       Config
	host      *vmm.Host
	images    *images.Store
	templates *template.Cache
	ledger    *capacity.Ledger
}

// Open starts a node, and adopts the machines that it left running before.
func Open(ctx context.Context, cfg Config) (_ *Node, err error) {
	n := &Node{cfg: cfg}
	var undo rollback.Stack
	defer undo.RunOnError(ctx, &err)

	// A catalog that has ever been used has an admin key. One that hasn't would have everything collected.
	for _, kept := range []string{"sandboxes", "images/disks"} {
		if entries, _ := os.ReadDir(filepath.Join(cfg.Dir, kept)); len(entries) > 0 && len(cfg.Catalog.Keys()) == 0 {
			return nil, warren.Errorf(warren.ErrConflict, "the catalog in %s is empty, and %s there is not; restore catalog/ from a backup, or use another --data-dir", cfg.Dir, kept)
		}
	}
	cfg.Capacity.Dir, cfg.Images.Dir = cfg.Dir, filepath.Join(cfg.Dir, "images")
	if n.ledger, err = capacity.New(cfg.Capacity); err != nil {
		return nil, err
	}
	if n.images, err = images.Open(cfg.Images); err != nil {
		return nil, err
	}
	undo.Push(func(context.Context) error { n.images.Close(); return nil })
	p, err := installPlatform(ctx, cfg)
	if err != nil {
		return nil, err
	}
	if n.host, err = vmm.NewHost(vmm.Config{Driver: cfg.Driver, Scope: cfg.Dir, Kernel: p.kernel, Initramfs: p.initramfs, Log: cfg.Log}); err != nil {
		return nil, err
	}
	undo.Push(func(context.Context) error { n.host.Close(); return nil })
	booter := boot.Booter{Host: n.host, Timeout: cfg.BootTimeout}
	if n.templates, err = template.Open(ctx, filepath.Join(cfg.Dir, "templates"), booter, p.digest); err != nil {
		return nil, err
	}
	n.Manager, err = sandbox.Open(ctx, sandbox.Config{
		Dir: filepath.Join(cfg.Dir, "sandboxes"), AsideDir: filepath.Join(cfg.Dir, "set-aside"),
		Catalog: cfg.Catalog, Images: n.images, Templates: n.templates, Booter: booter, Capacity: n.ledger,
	})
	if err != nil {
		return nil, err
	}
	return n, nil
}

// Close leaves the sandboxes running.
func (n *Node) Close() {
	n.Manager.Close()
	n.host.Close()
	n.images.Close()
}

// Describe returns what the API says of the node, less its status.
func (n *Node) Describe() warren.Node {
	return warren.Node{
		Name: n.cfg.Catalog.Node(), Voter: true, VMM: n.host.Name, VMMVersion: n.host.Version,
		VCPUs: n.ledger.Host.VCPUs, MemBytes: n.ledger.Host.MemBytes,
	}
}

// Fits refuses a shape that the node could never run.
func (n *Node) Fits(shape warren.Shape) error { return n.ledger.Fits(shape) }

// Room refuses a shape that the node can't start now.
func (n *Node) Room(shape warren.Shape) error { return n.ledger.Room("", shape) }

// ImageSource says where an image is. With no Ref and no Archive it is the default image.
type ImageSource struct {
	Ref     string
	Login   *images.Credentials
	Archive io.Reader
}

// LoadImage brings an image to the node. After release, only a snapshot that
// names it keeps it there.
func (n *Node) LoadImage(ctx context.Context, src ImageSource, progress func(string)) (_ images.Image, release func(), _ error) {
	switch {
	case src.Archive != nil:
		return n.images.Import(ctx, src.Archive, progress)
	case src.Ref != "":
		return n.images.Pull(ctx, src.Ref, src.Login, progress)
	case n.cfg.Assets.DefaultImage == "":
		return images.Image{}, nil, warren.Errorf(warren.ErrNotFound, "the node has no default image; name a snapshot, or run `sudo warren setup` and restart the node")
	}
	return n.images.Link(ctx, n.cfg.Assets.DefaultImage)
}

// Prepare builds a snapshot's template for a shape, unless the node has it.
func (n *Node) Prepare(ctx context.Context, snapshot catalog.Snapshot, shape warren.Shape) error {
	image, err := n.images.Get(snapshot.Image)
	if err != nil {
		return err
	}
	if err := n.ledger.Pressure(); err != nil {
		return err
	}
	_, release, err := n.templates.Get(ctx, template.Recipe{SnapshotID: snapshot.ID, Image: image, Shape: shape})
	if err != nil {
		return n.ledger.Explain(err)
	}
	release()
	return nil
}

// Collect removes the templates, images and layers that no snapshot needs.
func (n *Node) Collect() {
	n.templates.Evict(func(t *template.Template) bool {
		snapshot, err := n.cfg.Catalog.Snapshot(t.SnapshotID)
		return err != nil || snapshot.Status == warren.SnapshotFailed
	})
	err := n.images.Collect(func() (ids []string) {
		for _, snapshot := range n.cfg.Catalog.Snapshots() {
			ids = append(ids, snapshot.Image)
		}
		return ids
	})
	if err != nil {
		n.cfg.Log.Warn("collect images", "error", err)
	}
}
