package vmm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// A private mapping of a file has no huge pages, so a guest would take a fault for each 4 KiB that it first writes. Where
// the file has only zeros, anonymous memory is the same thing with a fault for each 2 MiB. No hypervisor maps its memory
// in that way, so the host has it make the calls.

// maxFreshRanges bounds those calls. The largest ranges are taken.
const maxFreshRanges = 16

// readyClone is for a clone that is loaded, and has yet to run.
func (m *Machine) readyClone(ctx context.Context, s Spec) error {
	l, err := m.readLayout()
	if err != nil {
		return fmt.Errorf("find the guest's memory: %w", err)
	}
	if err := m.useHugePages(ctx, l, s.diff()); err != nil {
		return err
	}
	m.copyHotPages(l, s.Template)
	return nil
}

// useHugePages is for a new machine that is paused. used has the pages that are not its memory file's.
func (m *Machine) useHugePages(ctx context.Context, l layout, used cowfs.Diff) error {
	fresh, err := l.freshRanges(m.originPath(MemoryFile), used)
	if err != nil || len(fresh) == 0 {
		return err
	}
	loan := jail.Loan{Thread: m.driver.Traits().MappingThread}
	err = m.process.Borrow(ctx, loan, func(t *jail.Thread) error {
		l.freeSpentStack(t)
		return l.mapFresh(t, fresh)
	})
	if errors.Is(err, jail.ErrUntraced) && m.process.Alive() {
		m.host.Log.Warn("the machine gets no huge pages", "error", err)
		return nil
	}
	return err
}

// useHugePagesAfterBoot is for a machine into which the hypervisor may have put a kernel, and run it.
func (m *Machine) useHugePagesAfterBoot(ctx context.Context) error {
	r, err := m.openRAM()
	if err != nil {
		return err
	}
	defer r.close()
	used, err := r.dirty()
	if err != nil {
		return err
	}
	return m.useHugePages(ctx, r.layout, used)
}

// freshRanges returns runs of whole blocks that are holes in the memory file, and have no used page.
// A region's first block is never among them, since the region is found by it.
func (l layout) freshRanges(file string, used cowfs.Diff) (fresh []cowfs.Range, _ error) {
	taken, err := cowfs.DataRanges(file, blockBytes)
	if err != nil {
		return nil, err
	}
	taken = append(taken, used...)
	for _, r := range l.regions {
		taken = append(taken, cowfs.Range{Offset: r.offset, Length: 1}, cowfs.Range{Offset: r.offset + r.length})
	}
	slices.SortFunc(taken, func(a, b cowfs.Range) int { return cmp.Compare(a.Offset, b.Offset) })
	var reached int64
	for _, r := range taken {
		start := (reached + blockBytes - 1) &^ (blockBytes - 1)
		end := r.Offset &^ (blockBytes - 1)
		if start < end {
			fresh = append(fresh, cowfs.Range{Offset: start, Length: end - start})
		}
		reached = max(reached, r.Offset+r.Length)
	}
	slices.SortStableFunc(fresh, func(a, b cowfs.Range) int { return cmp.Compare(b.Length, a.Length) })
	return fresh[:min(len(fresh), maxFreshRanges)], nil
}

// mapFresh puts anonymous memory at those ranges. It asks that all of the guest's memory have huge pages, and stay out of core dumps.
func (l layout) mapFresh(t *jail.Thread, fresh []cowfs.Range) error {
	for _, r := range fresh {
		for address, length := range l.places(r.Offset, r.Length) {
			if err := mapOver(t, region{address: address, length: length}, unix.MAP_ANONYMOUS, 0); err != nil {
				return err
			}
		}
	}
	for _, r := range l.regions {
		if _, err := t.Call(unix.SYS_MADVISE, uint64(r.address), uint64(r.length), unix.MADV_DONTDUMP); err != nil {
			return fmt.Errorf("keep the guest's memory out of core dumps: %w", err)
		}
		_, err := t.Call(unix.SYS_MADVISE, uint64(r.address), uint64(r.length), unix.MADV_HUGEPAGE)
		// A kernel without huge pages refuses the advice.
		if err != nil && !errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("ask for huge pages: %w", err)
		}
	}
	return nil
}

// mapOver replaces a part of the guest's memory. KVM hears of that from the kernel.
func mapOver(t *jail.Thread, r region, flags, fd uint64) error {
	flags |= unix.MAP_PRIVATE | unix.MAP_FIXED | unix.MAP_NORESERVE
	_, err := t.Call(unix.SYS_MMAP, uint64(r.address), uint64(r.length), unix.PROT_READ|unix.PROT_WRITE, flags, fd, uint64(r.offset))
	if err != nil {
		return fmt.Errorf("map the guest's memory: %w", err)
	}
	return nil
}

// freeSpentStack gives back the part of a thread's stack that loading the machine has used, which
// is a twentieth of an idle machine's memory. A mapping that is larger than one stack may hold other things too.
func (l layout) freeSpentStack(t *jail.Thread) {
	const stackBytes, margin = 2 << 20, 16 << 10
	inUse := (int64(t.StackPointer()) - margin) &^ (pageBytes - 1)
	for _, m := range l.process {
		if m.path == "" && m.length <= stackBytes+margin && m.address < inUse && inUse < m.address+m.length {
			_, _ = t.Call(unix.SYS_MADVISE, uint64(m.address), uint64(inUse-m.address), unix.MADV_DONTNEED)
		}
	}
}
