package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/loopfs"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/node/vmm"
)

// forked is what ten forks took.
type forked struct {
	took time.Duration
	// disk is what they added to the filesystem.
	disk int64
}

// measureForksOnExt4 forks a sandbox that has written little and one that has written much, on a node that nobody has tuned.
func measureForksOnExt4(ctx context.Context, r *rig, m *Measure) (err error) {
	node, done, err := nodeOnExt4(ctx, r)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, done()) }()
	sizes := []int{1, 512}
	var sides []func() (forked, error)
	for _, size := range sizes {
		sides = append(sides, func() (forked, error) { return forkAfterWriting(ctx, node, size) })
	}
	samples, err := allInTurn(r.Rounds, sides...)
	if err != nil {
		return err
	}
	var took, disk [2]float64
	for i, size := range sizes {
		var (
			times []time.Duration
			added []float64
		)
		for _, f := range samples[i] {
			times, added = append(times, f.took), append(added, inMiB(f.disk))
		}
		took[i] = m.times(fmt.Sprintf("Ten forks with %d MiB written", size), times...)
		disk[i] = m.values("  The disk that they add", mib, added...)
	}
	atOnce, err := forkStraightAfterWriting(ctx, node)
	if err != nil {
		return err
	}
	m.times("Ten forks with 512 MiB not yet synced", atOnce)
	m.atMost("The disk that ten forks with 512 MiB written add", disk[1], 256, mib)
	m.atMost("Their time against that with 1 MiB written", took[1]/took[0], 1.5, ratio)
	return nil
}

// nodeOnExt4 returns the run's node if that is on ext4, and otherwise another.
func nodeOnExt4(ctx context.Context, r *rig) (_ *nodeproc.Node, done func() error, _ error) {
	var own unix.Statfs_t
	if unix.Statfs(r.Dir, &own) == nil && own.Type == unix.EXT4_SUPER_MAGIC {
		node, err := r.node(ctx)
		return node, func() error { return nil }, err
	}
	node, err := r.newNode("ext4")
	if err != nil {
		return nil, nil, err
	}
	unmount, err := loopfs.Mount(node.DataDir(), "ext4", 60<<30)
	if err != nil {
		return nil, nil, err
	}
	done = func() error {
		closeErr := node.Close()
		return errors.Join(closeErr, unmount())
	}
	if err = node.Start(ctx); err == nil {
		err = node.AwaitReady(ctx)
	}
	if err != nil {
		return nil, nil, errors.Join(err, done())
	}
	return node, done, nil
}

// forkAfterWriting leaves the data in the guest's cache, and on the host's disk.
func forkAfterWriting(ctx context.Context, node *nodeproc.Node, size int) (f forked, _ error) {
	c := node.Admin
	parent, err := c.CreateSandbox(ctx, client.SandboxSpec{})
	if err != nil {
		return f, err
	}
	defer remove(ctx, c, parent)
	w := inSandbox(node, parent)
	if err := w.put(ctx, "/data", &content{size: int64(size) << 20}); err != nil {
		return f, err
	}
	before, err := settledUse(ctx, node)
	if err != nil {
		return f, err
	}
	began := time.Now()
	children, err := c.ForkSandbox(ctx, parent.ID, forks)
	f.took = time.Since(began)
	if err != nil {
		return f, err
	}
	defer remove(ctx, c, children...)
	after, err := settledUse(ctx, node)
	if err != nil {
		return f, err
	}
	f.disk = after - before
	_, err = inSandbox(node, children[forks-1]).work(ctx, fmt.Sprintf("test $(stat -c %%s /data) = %d", size<<20))
	return f, err
}

// forkStraightAfterWriting times a fork that must first put the data on the disk, since only that can be shared.
func forkStraightAfterWriting(ctx context.Context, node *nodeproc.Node) (time.Duration, error) {
	parent, err := node.Admin.CreateSandbox(ctx, client.SandboxSpec{})
	if err != nil {
		return 0, err
	}
	defer remove(ctx, node.Admin, parent)
	if _, err := inSandbox(node, parent).work(ctx, "dd if=/dev/zero of=/data bs=1M count=512 status=none"); err != nil {
		return 0, err
	}
	began := time.Now()
	children, err := node.Admin.ForkSandbox(ctx, parent.ID, forks)
	took := time.Since(began)
	remove(ctx, node.Admin, children...)
	return took, err
}

// settledUse returns the bytes in use on the data directory's filesystem, once all is written and what was deleted is free.
func settledUse(ctx context.Context, node *nodeproc.Node) (used int64, _ error) {
	for {
		unix.Sync()
		if err := vmm.Sleep(ctx, time.Second); err != nil {
			return 0, err
		}
		var disk unix.Statfs_t
		if err := unix.Statfs(node.DataDir(), &disk); err != nil {
			return 0, err
		}
		last := used
		used = int64(disk.Blocks-disk.Bfree) * disk.Bsize
		if max(used-last, last-used) < 1<<20 {
			return used, nil
		}
	}
}
