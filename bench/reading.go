package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/cowfs"
	guest "github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/loopfs"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// readBase reads every file of a family's base.
	readBase = "set -o pipefail; /busybox find /layer-0 -type f | /busybox xargs /busybox cat >/dev/null && echo done"
	readers  = 20
)

// measureReading has new guests read all of one image, packed and flattened by turns, with no node.
func measureReading(ctx context.Context, r *rig, m *Measure) error {
	if err := r.canBoot(); err != nil {
		return err
	}
	a, err := assets.Load(r.AssetsDir)
	if err != nil {
		return err
	}
	f, err := newFamily()
	if err != nil {
		return err
	}
	defer f.close()
	for _, filesystem := range filesystems {
		if err := compareReading(ctx, *r, m, a, filesystem, f.relative()); err != nil {
			return fmt.Errorf("on %s: %w", filesystem, err)
		}
	}
	return nil
}

// compareReading takes a rig of its own, whose directory is then on a new filesystem.
func compareReading(ctx context.Context, r rig, m *Measure, a *assets.Assets, filesystem, ref string) (err error) {
	r.Dir = filepath.Join(r.Dir, "reading-"+filesystem)
	unmount, err := loopfs.Mount(r.Dir, filesystem, 8<<30)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unmount()) }()
	booter, _, err := booterOf(ctx, &r, a)
	if err != nil {
		return err
	}
	defer booter.Close()
	var sides []func() (time.Duration, error)
	for _, flatten := range []bool{false, true} {
		spec, err := pullRoot(ctx, filepath.Join(booter.Scope, fmt.Sprint("images-", flatten)), ref, flatten)
		if err != nil {
			return err
		}
		sides = append(sides, func() (time.Duration, error) { return timeReading(ctx, booter, spec) })
	}
	for _, booter.RootDevice = range []vmm.RootDevice{vmm.RootPmem, vmm.RootBlock} {
		times, err := inTurn(r.Rounds, sides...)
		if err != nil {
			return err
		}
		on := fmt.Sprintf("On %s and %s: ", filesystem, booter.RootDevice)
		packed := m.times(on+"reading a packed image", times[0]...)
		flattened := m.times(on+"reading a flattened one", times[1]...)
		m.atMost(on+"packed against flattened", packed/flattened, 1.1, ratio)
	}
	return nil
}

// pullRoot pulls an image into a new store, and describes a machine on it.
func pullRoot(ctx context.Context, dir, ref string, flatten bool) (vmm.Spec, error) {
	store, err := images.Open(images.Config{Dir: dir, Flatten: func() bool { return flatten }})
	if err != nil {
		return vmm.Spec{}, err
	}
	defer store.Close()
	image, _, err := store.Pull(ctx, "bench", ref, nil, nil)
	if err != nil {
		return vmm.Spec{}, err
	}
	spec := vmm.Spec{
		Dir: filepath.Join(dir, "machine"), Root: image.RootDisk, Disk: filepath.Join(dir, vmm.DiskFile), Console: vmm.Console(dir + ".log"),
		Shape: warren.Shape{VCPUs: 1, MemBytes: 1 << 30, FSCapacityBytes: 1 << 30},
	}
	d, err := packs.Describe(image.RootDisk)
	if err != nil || !d.Packed() {
		return spec, err
	}
	spec.Packed = &vmm.Packed{Original: image.RootDisk}
	for _, use := range d.Uses[:d.Devices] {
		spec.Packed.Packs = append(spec.Packed.Packs, store.Packs.Path(use.Pack))
	}
	return spec, nil
}

func timeReading(ctx context.Context, booter booter, spec vmm.Spec) (_ time.Duration, err error) {
	if err := cowfs.NewDisk(ctx, spec.Disk, spec.Shape.FSCapacityBytes); err != nil {
		return 0, err
	}
	defer os.Remove(spec.Disk)
	machine, err := booter.Up(ctx, spec, identity())
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, machine.Destroy(context.WithoutCancel(ctx))) }()
	began := time.Now()
	said, err := runExec(ctx, guest.New(machine.Dial), wire.Exec{Argv: []string{"/bin/sh", "-c", readBase}})
	if err == nil && said != "done\n" {
		err = fmt.Errorf("the reading printed %.200q", said)
	}
	return time.Since(began), err
}

// measureRelativesMemory compares sandboxes of as many relatives with sandboxes of one image, which has its own template.
// They are on pmem, since on a block device each guest has its own copy of what it reads, whatever its image shares.
func measureRelativesMemory(ctx context.Context, r *rig, m *Measure) error {
	f, err := newFamily()
	if err != nil {
		return err
	}
	defer f.close()
	return onEachFilesystem(ctx, r, m, func(g *imageRig) error {
		var snapshots []warren.Snapshot
		for range readers + 1 {
			s, err := g.pull(ctx, f.relative())
			if err != nil {
				return err
			}
			snapshots = append(snapshots, s)
		}
		if err := earnTemplate(ctx, g.node, snapshots[0]); err != nil {
			return err
		}
		ofRelatives, err := weighReaders(ctx, g.node, snapshots[1:])
		if err != nil {
			return err
		}
		ofOne, err := weighReaders(ctx, g.node, slices.Repeat(snapshots[:1], readers))
		if err != nil {
			return err
		}
		relatives := m.values(g.named("20 sandboxes of 20 relatives"), mib, inMiB(ofRelatives))
		one := m.values(g.named("20 sandboxes of one image"), mib, inMiB(ofOne))
		m.atMost(g.named("host memory for relatives against one image"), relatives/one, 1.2, ratio)
		return nil
	}, "--root-device", string(vmm.RootPmem))
}

// earnTemplate uses a snapshot until the node has a template of it.
func earnTemplate(ctx context.Context, node *nodeproc.Node, s warren.Snapshot) error {
	isIts := func(item warren.StorageItem) bool { return item.Kind == "template" && item.Name == s.Name }
	for {
		if _, err := creating(ctx, node.Admin, client.SandboxSpec{Snapshot: s.ID}, nil)(); err != nil {
			return err
		}
		storage, err := node.Admin.Storage(ctx)
		if err != nil || slices.ContainsFunc(storage.Items, isIts) {
			return err
		}
	}
}

// weighReaders has a sandbox of each snapshot read its base, and returns the PSS of their hypervisors.
func weighReaders(ctx context.Context, node *nodeproc.Node, snapshots []warren.Snapshot) (bytes int64, _ error) {
	all := make([]warren.Sandbox, len(snapshots))
	var reads errgroup.Group
	reads.SetLimit(runtime.NumCPU())
	for i, s := range snapshots {
		reads.Go(func() (err error) {
			all[i], err = startReader(ctx, node.Admin, s)
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return 0, err
	}
	for _, sb := range all {
		bytes += readFields(fmt.Sprintf("/proc/%d/smaps_rollup", hypervisorOf(node, sb))).bytes("Pss")
	}
	remove(ctx, node.Admin, all...)
	return bytes, awaitNoMachines(ctx, node)
}

func startReader(ctx context.Context, c *client.Client, s warren.Snapshot) (warren.Sandbox, error) {
	sb, err := c.CreateSandbox(ctx, client.SandboxSpec{Snapshot: s.ID, IdleTTLSeconds: new(7200)})
	if err != nil {
		return sb, err
	}
	result, err := c.Run(ctx, sb.ID, client.Command{Line: readBase, Timeout: 30 * time.Minute})
	if err == nil && result.Stdout != "done\n" {
		err = fmt.Errorf("the reading gave %+v", result)
	}
	return sb, err
}
