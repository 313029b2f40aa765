package bench

import (
	"context"
	"fmt"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc/holder"
)

const (
	forks   = 10
	heldMiB = 256
)

// sumChangeAndSum gives the checksum of the held data, before and after it changes a MiB of that and of the file.
const sumChangeAndSum = `"%d %d" % (zlib.crc32(data), ` +
	`(data.__setitem__(slice(1 << 20), own := os.urandom(1 << 20)), os.pwrite(f, own, 0), zlib.crc32(data))[-1])`

// measureSharing forks a process that holds random data, and weighs the family
// once every child has read all of it and made changes of its own.
func measureSharing(ctx context.Context, r *rig, m *Measure) error {
	node, err := r.node(ctx)
	if err != nil {
		return err
	}
	c := node.Admin
	parent, err := c.CreateSandbox(ctx, client.SandboxSpec{})
	if err != nil {
		return err
	}
	family := []warren.Sandbox{parent}
	if err := holder.Start(ctx, c, parent.ID); err != nil {
		return err
	}
	// The file's pages leave the guest's cache, so that they don't flatter the ratio of memory.
	want, err := holder.Ask(ctx, c, parent.ID, fmt.Sprintf(`(data := bytearray(%d << 20),
		[data.__setitem__(slice(i << 20, i + 1 << 20), os.urandom(1 << 20)) for i in range(%[1]d)],
		f := os.open("/data", os.O_WRONLY | os.O_CREAT | os.O_SYNC),
		[(os.write(f, data[i << 20:i + 1 << 20]), os.posix_fadvise(f, 0, 0, os.POSIX_FADV_DONTNEED)) for i in range(%[1]d)],
		zlib.crc32(data))[-1]`, heldMiB))
	if err != nil {
		return err
	}
	memoryBefore, diskBefore, err := weigh(node, family)
	if err != nil {
		return err
	}
	filesBefore, err := c.Storage(ctx)
	if err != nil {
		return err
	}

	children, err := c.ForkSandbox(ctx, parent.ID, forks)
	if err != nil {
		return err
	}
	family = append(family, children...)
	same := 0
	changed := map[string]bool{want: true}
	for _, child := range children {
		sums, err := holder.Ask(ctx, c, child.ID, sumChangeAndSum)
		if err != nil {
			return err
		}
		first, second, _ := strings.Cut(sums, " ")
		changed[second] = true
		if first == want {
			same++
		}
	}
	memory, disk, err := weigh(node, family)
	if err != nil {
		return err
	}
	files, err := c.Storage(ctx)
	if err != nil {
		return err
	}
	if same != forks || len(changed) != forks+1 {
		return fmt.Errorf("%d of %d children read the parent's checksum, and %d then had their own", same, forks, len(changed)-1)
	}
	forked := m.values("Guest memory with ten forks", mib, inMiB(memory))
	alone := m.values("Guest memory before", mib, inMiB(memoryBefore))
	m.atMost("Guest memory with ten forks against none", forked/alone, 1.4, ratio)
	added := m.values("Their disks add", mib, inMiB(disk-diskBefore))
	parentDisk := m.values("The parent's disk", mib, inMiB(diskBefore))
	m.atMost("What their disks add", 100*added/parentDisk, 10, "%")
	m.values("The file of the memory that they share adds", mib, inMiB(files.UsedBytes-filesBefore.UsedBytes-(disk-diskBefore)))
	return nil
}
