package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/nodeproc/holder"
)

const (
	forks          = 10
	heldMiB        = 256
	maxMemoryRatio = 2.5
	maxDiskAdded   = 0.10
)

// measureSharing forks a process that holds random data, and weighs the family
// once every child has read all of it and made changes of its own.
func measureSharing(ctx context.Context, node *nodeproc.Node) error {
	c := node.Admin
	parent, err := c.CreateSandbox(ctx, client.SandboxSpec{})
	if err != nil {
		return err
	}
	family := []warren.Sandbox{parent}
	defer func() { remove(ctx, c, family...) }()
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
	memoryBefore, diskBefore := weigh(node, family)
	filesBefore, err := c.Storage(ctx)
	if err != nil {
		return err
	}

	children, err := c.ForkSandbox(ctx, parent.ID, forks)
	if family = append(family, children...); err != nil {
		return err
	}
	same, changed := 0, map[string]bool{want: true}
	for _, child := range children {
		sums, err := holder.Ask(ctx, c, child.ID, `"%d %d" % (zlib.crc32(data), (data.__setitem__(slice(1 << 20), own := os.urandom(1 << 20)), os.pwrite(f, own, 0), zlib.crc32(data))[-1])`)
		if err != nil {
			return err
		}
		first, second, _ := strings.Cut(sums, " ")
		if changed[second] = true; first == want {
			same++
		}
	}
	memory, disk := weigh(node, family)
	files, err := c.Storage(ctx)
	if err != nil {
		return err
	}
	ratio, added := float64(memory)/float64(memoryBefore), float64(disk-diskBefore)/float64(diskBefore)
	fmt.Printf("besides the disks, the fork added %s of files: the memory that the children share\n", bytesize.Size(files.UsedBytes-filesBefore.UsedBytes-(disk-diskBefore)))
	return errors.Join(
		verdict(same == forks && len(changed) == forks+1, "%d of %d children read the parent's checksum, and %d then had their own", same, forks, len(changed)-1),
		verdict(ratio <= maxMemoryRatio, "guest memory went from %s to %s, %.2f times; the target is %.1f", bytesize.Size(memoryBefore), bytesize.Size(memory), ratio, maxMemoryRatio),
		verdict(added < maxDiskAdded, "writable disks went from %s to %s, adding %.1f%%; the target is under %.0f%%", bytesize.Size(diskBefore), bytesize.Size(disk), 100*added, 100*maxDiskAdded),
	)
}

func remove(ctx context.Context, c *client.Client, all ...warren.Sandbox) {
	for _, sb := range all {
		// What is left goes with the node.
		_ = c.DeleteSandbox(ctx, sb.ID)
	}
}

// workDir is where a sandbox's hypervisor has its sockets.
func workDir(node *nodeproc.Node, sb warren.Sandbox) string {
	return filepath.Join(node.DataDir(), "sandboxes", sb.ID, "machine-1", "vm")
}

// weigh returns the PSS of the sandboxes' guest memory, and the blocks of their writable disks.
func weigh(node *nodeproc.Node, all []warren.Sandbox) (memory, disk int64) {
	var disks []string
	for _, sb := range all {
		disks = append(disks, filepath.Join(workDir(node, sb), "disk"))
		dir, _ := os.Stat(workDir(node, sb))
		processes, _ := filepath.Glob("/proc/[0-9]*")
		for _, process := range processes {
			if cwd, err := os.Stat(process + "/cwd"); err == nil && os.SameFile(cwd, dir) {
				memory += guestPSS(process)
			}
		}
	}
	_, disk = cowfs.Measure(disks)
	return memory, disk
}

func guestPSS(process string) (bytes int64) {
	smaps, _ := os.ReadFile(process + "/smaps")
	for _, mapping := range strings.Split(string(smaps), "/vm/memory\n")[1:] {
		var kib int64
		_, rest, _ := strings.Cut(mapping, "\nPss:")
		_, _ = fmt.Sscan(rest, &kib)
		bytes += kib << 10
	}
	return bytes
}
