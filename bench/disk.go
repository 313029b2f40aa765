package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// diskFileMiB is the size of the file that a guest reads and writes.
const diskFileMiB = 64

// measureDisk has a sandbox and a plain VM use a file of theirs, past the guest's own cache.
func measureDisk(ctx context.Context, r *rig, m *Measure) error {
	node, k, err := withPlainKit(ctx, r)
	if err != nil {
		return err
	}
	defer k.close()
	return withPair(ctx, r, node, k, func(p pair) error {
		for _, w := range []workplace{p.sandbox, p.plain} {
			// On ext4 itself, a file can be opened for direct I/O whatever the image.
			const makeFile = "dd if=/dev/zero of=/var/lib/ext4/file bs=1M count=%d oflag=direct conv=fsync status=none"
			if _, err := w.work(ctx, fmt.Sprintf(makeFile, diskFileMiB)); err != nil {
				return err
			}
		}
		for _, load := range []diskLoad{
			{name: "Random reads at depth 32", kind: "read"},
			{name: "The same from a cold host cache", kind: "read", cold: true},
			{name: "Random writes at depth 32", kind: "write"},
			{name: "Writes with fsync", kind: "fsync"},
		} {
			samples, err := allInTurn(r.Rounds, load.in(ctx, p.sandbox), load.in(ctx, p.plain))
			if err != nil {
				return err
			}
			own := m.rates(load.name+", in a sandbox", "a second", samples[0])
			plain := m.rates(load.name+", in a plain VM", "a second", samples[1])
			m.atLeast(load.name+", against a plain VM", own/plain, 0.9, ratio)
		}
		return nil
	})
}

type diskLoad struct {
	name, kind string
	// cold first drops the hypervisor's disk from the host's cache.
	cold bool
}

func (l diskLoad) in(ctx context.Context, w workplace) func() (worked, error) {
	return func() (worked, error) {
		unix.Sync()
		if l.cold {
			evictDisk(w.pid)
		}
		return w.work(ctx, loadCommand+l.kind+" /var/lib/ext4/file")
	}
}

// evictDisk finds the disk among a hypervisor's files by its name.
func evictDisk(pid int) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range descriptors {
		target, _ := os.Readlink(path)
		if isDisk, _ := filepath.Match("*disk*", filepath.Base(target)); !isDisk {
			continue
		}
		if f, err := os.Open(path); err == nil {
			_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED)
			_ = f.Close()
		}
	}
}
