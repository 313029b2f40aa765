// Package capacity decides whether a node can take another machine.
//
// It is implementation, and no part of Warren's Go API.
package capacity

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

const (
	// maxDisk keeps a writable disk well within the largest file that ext4 allows.
	maxDisk = 8 << 40
	// minFreeMemory is what the host must have available for a machine to start.
	minFreeMemory = 256 << 20
)

// Config holds the operator's settings.
type Config struct {
	// Dir is on the filesystem that holds the sandboxes' disks.
	Dir string
	// The running machines' memory and vCPUs may add up to these multiples of the host's.
	MemoryOvercommit, CPUOvercommit float64
	// MinFreeDisk is the floor: what writers must leave free, and what must be free for a machine to start.
	MinFreeDisk int64
	// DefaultDisk may be asked for even if the filesystem is smaller, since disks are sparse.
	DefaultDisk int64
	// PoolMinFreeMemory is what the host must have available for warm pools to hold any.
	PoolMinFreeMemory int64
}

// Ledger counts what running machines were promised.
type Ledger struct {
	cfg Config
	// Host is the largest machine that the node can run.
	Host warren.Shape

	// reclaim frees some disk that no sandbox needs, unless it can't free enough in all.
	reclaim atomic.Pointer[func(short int64) bool]

	mu     sync.Mutex
	shapes map[string]warren.Shape
}

// New measures the host.
func New(cfg Config) (*Ledger, error) {
	memory, err := meminfo("MemTotal")
	if err != nil {
		return nil, err
	}
	disk, _, err := DiskSpace(cfg.Dir)
	if err != nil {
		return nil, err
	}
	host := warren.Shape{VCPUs: min(runtime.NumCPU(), 254), MemBytes: memory, FSCapacityBytes: min(max(disk, cfg.DefaultDisk), maxDisk)}
	return &Ledger{cfg: cfg, Host: host, shapes: map[string]warren.Shape{}}, nil
}

// Fits refuses a shape that the node could never run.
func (l *Ledger) Fits(s warren.Shape) error {
	tooBig := func(field, what string, asked, most any) error {
		return warren.Invalidf(field, "the sandbox is too big for the node: it asks for %v %s, and the most is %v", asked, what, most)
	}
	switch {
	case s.VCPUs > l.Host.VCPUs:
		return tooBig("vcpus", "vCPUs", s.VCPUs, l.Host.VCPUs)
	case s.MemBytes > l.Host.MemBytes:
		return tooBig("mem_bytes", "of memory", bytesize.Size(s.MemBytes), bytesize.Size(l.Host.MemBytes))
	case s.FSCapacityBytes > l.Host.FSCapacityBytes:
		return tooBig("fs_capacity_bytes", "of disk", bytesize.Size(s.FSCapacityBytes), bytesize.Size(l.Host.FSCapacityBytes))
	}
	return nil
}

// Room says whether [Ledger.Admit] would succeed now.
func (l *Ledger) Room(id string, s warren.Shape) error { return l.check(id, s, false) }

// Admit enters a machine, or returns [warren.ErrNoCapacity].
func (l *Ledger) Admit(id string, s warren.Shape) error { return l.check(id, s, true) }

func (l *Ledger) check(id string, s warren.Shape, enter bool) error {
	if err := l.Fits(s); err != nil {
		return err
	}
	if err := l.Pressure(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.within(id, s); err != nil {
		return err
	}
	if enter {
		l.shapes[id] = s
	}
	return nil
}

// Slack reports whether the node can hold, besides its sandboxes, warm machines of
// that size in all, and still spare more memory and disk. They count against no sandbox.
func (l *Ledger) Slack(warm warren.Shape, moreMemory, moreDisk int64) bool {
	memory, err := meminfo("MemAvailable")
	if err != nil || memory-moreMemory < l.cfg.PoolMinFreeMemory {
		return false
	}
	_, free, err := l.Disk()
	if err != nil || free-moreDisk < l.cfg.MinFreeDisk {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.within("", warm) == nil
}

// within checks the overcommit ratios, with s in place of what id has.
func (l *Ledger) within(id string, s warren.Shape) error {
	sum := s
	for other, shape := range l.shapes {
		if other != id {
			sum.VCPUs += shape.VCPUs
			sum.MemBytes += shape.MemBytes
		}
	}
	const remedy = "stop or delete some, or raise"
	if most := l.mostMemory(); sum.MemBytes > most {
		return warren.Errorf(warren.ErrNoCapacity,
			"the node is full: its running sandboxes may have %s of memory in all; %s --memory-overcommit", bytesize.Size(most), remedy)
	}
	if most := l.mostVCPUs(); int64(sum.VCPUs) > most {
		return warren.Errorf(warren.ErrNoCapacity,
			"the node is full: its running sandboxes may have %d vCPUs in all; %s --cpu-overcommit", most, remedy)
	}
	return nil
}

func (l *Ledger) mostMemory() int64 { return overcommitted(l.Host.MemBytes, l.cfg.MemoryOvercommit) }
func (l *Ledger) mostVCPUs() int64  { return overcommitted(int64(l.Host.VCPUs), l.cfg.CPUOvercommit) }

// overcommitted stops at the largest number that JSON's readers keep whole.
func overcommitted(amount int64, ratio float64) int64 {
	return int64(min(float64(amount)*ratio, 1<<53))
}

// Report says what is promised and what is left. What can't be measured shows as none.
func (l *Ledger) Report() warren.NodeCapacity {
	memory, _ := meminfo("MemAvailable")
	_, disk, _ := l.Disk()
	c := warren.NodeCapacity{
		MaxVCPUs: l.mostVCPUs(), MaxMemBytes: l.mostMemory(),
		FreeMemBytes: max(memory-minFreeMemory, 0), FreeDiskBytes: max(disk-l.cfg.MinFreeDisk, 0),
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, shape := range l.shapes {
		c.Machines++
		c.VCPUs += int64(shape.VCPUs)
		c.MemBytes += shape.MemBytes
	}
	return c
}

// Hold enters a machine that is already running.
func (l *Ledger) Hold(id string, s warren.Shape) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.shapes[id] = s
}

// Release takes a machine out.
func (l *Ledger) Release(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.shapes, id)
}

// Pressure returns [warren.ErrNoCapacity] while the host is really short of memory or disk.
func (l *Ledger) Pressure() error {
	memory, err := meminfo("MemAvailable")
	if err != nil {
		return err
	}
	if memory < minFreeMemory {
		return warren.Errorf(warren.ErrNoCapacity,
			"the node is short of memory, with %s available; stop or delete some sandboxes", bytesize.Size(memory))
	}
	return l.DiskRoom(0)
}

// DiskRoom returns [warren.ErrNoCapacity] if writing that many bytes would leave too little free.
func (l *Ledger) DiskRoom(bytes int64) error {
	_, free, err := l.Disk()
	reclaim := l.reclaim.Load()
	for err == nil && free-bytes < l.cfg.MinFreeDisk && reclaim != nil {
		freedSome := (*reclaim)(l.cfg.MinFreeDisk + bytes - free)
		if !freedSome {
			break
		}
		_, free, err = l.Disk()
	}
	if err != nil || free-bytes >= l.cfg.MinFreeDisk {
		return err
	}
	state := fmt.Sprintf("%s free", bytesize.Size(free))
	if bytes > 0 {
		state += fmt.Sprintf(", %s needed", bytesize.Size(bytes))
	}
	return diskFull(fmt.Errorf("%s, and --min-free-disk is %s", state, bytesize.Size(l.cfg.MinFreeDisk)))
}

// OnDiskFull sets what [Ledger.DiskRoom] calls, for as long as it returns true, before it refuses.
func (l *Ledger) OnDiskFull(reclaim func(short int64) bool) { l.reclaim.Store(&reclaim) }

// Disk measures the data directory's filesystem.
func (l *Ledger) Disk() (total, free int64, err error) { return DiskSpace(l.cfg.Dir) }

// Explain puts a failure to start down to a full disk, if that is the likely
// cause. A hypervisor that can't write doesn't always say so.
func (l *Ledger) Explain(err error) error {
	if err == nil || errors.Is(err, warren.ErrNoCapacity) {
		return err
	}
	_, free, statErr := DiskSpace(l.cfg.Dir)
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || statErr == nil && free < l.cfg.MinFreeDisk {
		return diskFull(err)
	}
	return err
}

func diskFull(cause error) error {
	return warren.Errorf(warren.ErrNoCapacity, "the node's disk is full (%w); delete some sandboxes or snapshots, or free space", cause)
}

func meminfo(field string) (int64, error) {
	info, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(info), field+":")
	rest, _, _ = strings.Cut(rest, "kB")
	kib, err := strconv.ParseInt(strings.TrimSpace(rest), 10, 64)
	return kib << 10, err
}
