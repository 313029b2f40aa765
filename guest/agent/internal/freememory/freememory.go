// Package freememory keeps a guest's free memory out of use for a moment, so that its host can take that
// back before a capture. The kernel reports free pages by itself too, but takes many seconds over it.
package freememory

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	pageBytes = 4096
	// These are bits of a page's entry in kpageflags.
	pageIsFree   = 1 << 10
	pageIsInPool = 1 << 17
	// poolSize counts the huge pages that the kernel has set aside. It doesn't write to those that nothing maps.
	poolSize = "/proc/sys/vm/nr_hugepages"
	// highMemory is where memory goes on, above the addresses of devices.
	highMemory = 4 << 30
	// leastDropBytes is the smallest cache that [DropCache] drops.
	leastDropBytes = 64 << 20
	// marginBytes stays free during a hold, besides the kernel's own reserve.
	marginBytes = 16 << 20
)

// holding is locked during a hold.
var holding sync.Mutex

// memoryInfo returns a field of meminfo, in bytes.
func memoryInfo(field string) int64 {
	info, _ := os.ReadFile("/proc/meminfo")
	_, rest, _ := strings.Cut(string(info), field+":")
	var kib int64
	_, _ = fmt.Sscan(rest, &kib)
	return kib << 10
}

// spareBlocks counts those that the kernel can do without, and not have to reclaim memory or kill a process.
func spareBlocks() int {
	leastKiB, err := readNumber("/proc/sys/vm/min_free_kbytes")
	if err != nil {
		return 0
	}
	// Its highest watermark is half as much again as that.
	return int((memoryInfo("MemFree") - 2*int64(leastKiB)<<10 - marginBytes) / wire.BlockBytes)
}

// DropCache frees the files' pages that have not been used twice, if they are many. Any part
// that it kept would lie scattered, and keep several times its size from being free. It is best effort.
func DropCache(cgroups string) {
	unused := memoryInfo("Inactive(file)")
	if unused <= leastDropBytes {
		return
	}
	// Each processor would keep tens of MiB of the freed pages in a list of its own, where they don't count as free.
	const listShare = "/proc/sys/vm/percpu_pagelist_high_fraction"
	if usual, err := os.ReadFile(listShare); err == nil && os.WriteFile(listShare, []byte("1000000"), 0) == nil {
		defer os.WriteFile(listShare, usual, 0) //nolint:errcheck // The guest's allocations would only be slower.
	}
	_ = os.WriteFile(filepath.Join(cgroups, "memory.reclaim"), fmt.Appendf(nil, "%d swappiness=0", unused), 0)
}

// Hold sets aside as many huge pages as there are free blocks among those wanted, and returns the wanted blocks that
// it got. The kernel gives out first what was freed last. The workload must be frozen, so that it maps none of them.
func Hold(wanted wire.Blocks, memBytes int64) (held wire.Blocks, release func(), err error) {
	if !holding.TryLock() {
		return nil, nil, errors.New("an earlier hold has yet to end")
	}
	added := 0
	release = func() {
		if added > 0 {
			_, _ = growPool(-added)
		}
		holding.Unlock()
	}
	memory, err := openMemory(memBytes)
	if err != nil {
		release()
		return nil, nil, err
	}
	defer memory.flags.Close()
	free := memory.filter(wanted, pageIsFree)
	if pages := min(free.Len(), spareBlocks()); pages > 0 {
		added, err = growPool(pages)
	}
	if err != nil {
		release()
		return nil, nil, err
	}
	return memory.filter(free, pageIsInPool), release, nil
}

// growPool returns how many pages it added, which may be fewer.
func growPool(pages int) (added int, _ error) {
	before, err := readNumber(poolSize)
	if err != nil {
		return 0, err
	}
	if err := os.WriteFile(poolSize, strconv.AppendInt(nil, int64(max(before+pages, 0)), 10), 0); err != nil {
		return 0, err
	}
	after, err := readNumber(poolSize)
	return after - before, err
}

func readNumber(path string) (int, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// memory tells the state of the guest's pages.
type memory struct {
	flags *os.File
	// lowBytes is how much of it is below [highMemory].
	lowBytes int64
}

func openMemory(size int64) (m memory, err error) {
	addresses, err := os.ReadFile("/proc/iomem")
	if err != nil {
		return m, err
	}
	if m.lowBytes, err = lowBytes(string(addresses), size); err != nil {
		return m, err
	}
	m.flags, err = os.Open("/proc/kpageflags")
	return m, err
}

var highRange = regexp.MustCompile(`(?m)^([0-9a-f]{9,})-([0-9a-f]+) : System RAM$`)

// lowBytes goes by the size of the high part, since firmware takes some of the low one.
func lowBytes(iomem string, size int64) (int64, error) {
	ranges := highRange.FindAllStringSubmatch(iomem, -1)
	if len(ranges) == 0 && size < highMemory {
		return size, nil
	}
	if len(ranges) == 1 {
		first, _ := strconv.ParseInt(ranges[0][1], 16, 64)
		last, _ := strconv.ParseInt(ranges[0][2], 16, 64)
		// Hypervisors divide memory at a whole GiB.
		if low := size - (last + 1 - first); first == highMemory && low > 0 && low%(1<<30) == 0 {
			return low, nil
		}
	}
	return 0, errors.New("the guest's memory is laid out in an unknown way")
}

// filter returns the blocks whose first and last pages both have a flag.
func (m memory) filter(blocks wire.Blocks, flag uint64) (found wire.Blocks) {
	for block := range blocks.All() {
		address := int64(block) * wire.BlockBytes
		if address >= m.lowBytes {
			address += highMemory - m.lowBytes
		}
		if m.has(address, flag) && m.has(address+wire.BlockBytes-pageBytes, flag) {
			found.Add(block)
		}
	}
	return found
}

func (m memory) has(address int64, flag uint64) bool {
	var entry [8]byte
	_, err := m.flags.ReadAt(entry[:], address/pageBytes*int64(len(entry)))
	return err == nil && binary.NativeEndian.Uint64(entry[:])&flag != 0
}
