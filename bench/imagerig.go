package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/loopfs"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

// filesystems are those on which the cost of images is measured: one without reflinks, and one with.
var filesystems = []string{"ext4", "xfs"}

// imageRig is a node and a containerd, each alone on a new filesystem of one kind.
type imageRig struct {
	filesystem string
	node       *nodeproc.Node
	containerd containerd
	pulled     int
}

// onEachFilesystem lends work a new rig on each. args are for its node.
func onEachFilesystem(ctx context.Context, r *rig, m *Measure, work func(*imageRig) error, args ...string) error {
	for _, filesystem := range filesystems {
		if err := withImageRig(ctx, r, m.Name+"-"+filesystem, filesystem, args, work); err != nil {
			return fmt.Errorf("on %s: %w", filesystem, err)
		}
	}
	return nil
}

func withImageRig(ctx context.Context, r *rig, name, filesystem string, args []string, work func(*imageRig) error) (err error) {
	g := &imageRig{filesystem: filesystem}
	if g.node, err = r.newNode(name, args...); err != nil {
		return err
	}
	theirs := filepath.Join(g.node.Dir, "containerd")
	for _, dir := range []string{g.node.DataDir(), theirs} {
		unmount, mountErr := loopfs.Mount(dir, filesystem, 60<<30)
		if mountErr != nil {
			return mountErr
		}
		defer os.Remove(dir + "." + filesystem)
		defer func() { err = errors.Join(err, unmount()) }()
	}
	if g.containerd, err = startContainerd(ctx, r, theirs); err != nil {
		return err
	}
	defer g.containerd.stop()
	defer func() { err = errors.Join(err, g.node.Close()) }()
	if err := g.node.Start(ctx); err != nil {
		return err
	}
	if err := g.node.AwaitReady(ctx); err != nil {
		return err
	}
	return work(g)
}

// named puts the filesystem before the name of a figure.
func (g *imageRig) named(name string) string { return "On " + g.filesystem + ": " + name }

// pullImage makes a snapshot of an image, and returns once that can boot.
func pullImage(ctx context.Context, c *client.Client, name, ref string) (warren.Snapshot, error) {
	s, err := c.CreateSnapshot(ctx, client.SnapshotSpec{Name: name, Image: ref})
	// The client's own wait looks too seldom to time anything by.
	for err == nil && s.Status == warren.SnapshotBuilding {
		time.Sleep(3 * time.Millisecond)
		s, err = c.Snapshot(ctx, s.ID)
	}
	if err == nil && s.Status != warren.SnapshotReady {
		err = errors.New(s.StatusMessage)
	}
	return s, err
}

func (g *imageRig) pull(ctx context.Context, ref string) (warren.Snapshot, error) {
	g.pulled++
	return pullImage(ctx, g.node.Admin, fmt.Sprint("image-", g.pulled), ref)
}

// firstUse is what an image costs from its pull to its first command.
type firstUse struct {
	ready, command time.Duration
	// bytes includes the sandbox's own disk.
	bytes int64
}

// useOnce pulls an image and runs a command in it. It keeps the snapshot, and deletes the sandbox.
func (g *imageRig) useOnce(ctx context.Context, ref string) (use firstUse, _ error) {
	before, err := settledUse(ctx, g.node)
	if err != nil {
		return use, err
	}
	began := time.Now()
	s, err := g.pull(ctx, ref)
	if err != nil {
		return use, err
	}
	use.ready = time.Since(began)
	made, err := create(ctx, g.node.Admin, client.SandboxSpec{Snapshot: s.ID})
	if err != nil {
		return use, err
	}
	use.command = time.Since(began)
	after, err := settledUse(ctx, g.node)
	use.bytes = after - before
	remove(ctx, g.node.Admin, made.Sandbox)
	return use, errors.Join(err, awaitNoMachines(ctx, g.node))
}

// awaitNoMachines waits until the node has removed the files of every sandbox.
func awaitNoMachines(ctx context.Context, node *nodeproc.Node) error {
	for ctx.Err() == nil {
		left, _ := os.ReadDir(filepath.Join(node.FilesDir(), "sandboxes"))
		settle()
		if len(left) == 0 {
			return nil
		}
	}
	return context.Cause(ctx)
}

// split gives each part of the uses as a series.
func split(uses []firstUse) (ready, command []time.Duration, addedMiB []float64) {
	for _, use := range uses {
		ready = append(ready, use.ready)
		command = append(command, use.command)
		addedMiB = append(addedMiB, inMiB(use.bytes))
	}
	return ready, command, addedMiB
}
