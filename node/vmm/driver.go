// Package vmm runs machines. A [Host] gives each its directory, user, cgroup,
// network namespace and jail, and a [Driver] speaks to the hypervisor inside.
//
// It is implementation, and no part of Warren's Go API.
package vmm

import (
	"context"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// The files in a hypervisor's working directory. Saved states hold these names,
// so that a machine restores in any directory.
const (
	KernelFile    = "kernel"
	InitramfsFile = "initramfs"
	RootFile      = "root"
	ToolsFile     = "tools"
	DiskFile      = "disk"
	MemoryFile    = "memory"
	StateDir      = "state"
	// DiffFile is only in the directory of a saved machine.
	DiffFile = "diff"
)

// PackFile is the name of one of a packed root's packs, by its position.
func PackFile(i int) string { return fmt.Sprint(RootFile, "-", i) }

// Driver is one kind of hypervisor. It keeps no state, so a machine that an
// earlier run of the node started is driven like any other.
type Driver interface {
	Traits() Traits
	// Command returns the program to jail for a machine.
	Command(Plan) (path string, args []string)
	// Start brings the machine of a program that has just begun to the point where it runs.
	// If loaded is set, it is called while the machine has its memory, and is paused.
	Start(ctx context.Context, dir Dir, p Plan, loaded func(context.Context) error) error
	// Pause and Resume are safe to repeat.
	Pause(context.Context, Dir) error
	Resume(context.Context, Dir) error
	// Ping returns once the hypervisor has answered. The error may be [ErrWaitsForRoom].
	Ping(context.Context, Dir) error
	// Save writes the state of a paused machine, less its memory, in [StateDir].
	Save(context.Context, Dir) error
	// ExportState reads what Save wrote, and returns the files that a clone's [StateDir] holds.
	ExportState(read func(name string) ([]byte, error)) (map[string][]byte, error)
	// Dial makes one try to connect to the guest's agent.
	Dial(context.Context, Dir, *network.Namespace) (net.Conn, error)
}

// Loader is a driver that arranges a clone's [StateDir], and whose hypervisor lays a diff over its memory
// by itself. Any other gets what ExportState returned, and the host writes the diff into the process before [Driver.Start].
type Loader interface {
	// Load plans a clone of the machine that was saved in dir.
	Load(dir string, diff cowfs.Diff) (Loading, error)
}

// Loading is what a clone's [StateDir] holds, by name.
type Loading struct {
	// Links are files of the saved machine, by their paths in its directory.
	Links   map[string]string
	Written map[string][]byte
	// MapsMemory says that the hypervisor maps one of the links as the guest's memory, and keeps no descriptor of it.
	MapsMemory bool
}

// Traits are the facts about a driver that its host acts on.
type Traits struct {
	Name, Version string
	// Build tells two programs of one version apart. It is empty for one that the node doesn't keep.
	Build string
	// Unrecorded is the version of a machine that recorded none. Empty means Version.
	Unrecorded string
	// Methods tells a person which of the hypervisor's abilities are in use.
	Methods string
	// PmemFlaw describes a known flaw in its virtio-pmem, and PmemWorks says that the device can hold a root.
	PmemFlaw  string
	PmemWorks bool
	// Isolates says that it is a security boundary, and needs KVM. The host then
	// refuses to run it with any part of its jail missing.
	Isolates bool
	// Vsock says that the agent is reached by vsock, and not over the tap.
	Vsock bool
	// AnnouncesDevices says that a clone's guest hears of the devices that its template lacked.
	AnnouncesDevices bool
	// WaitsForRoom says that it pauses its guest when a write finds the disk full, until [Driver.Resume].
	WaitsForRoom bool
	// OverheadBytes is the memory that it needs besides the guest's.
	OverheadBytes int64
	// MappingThread names a thread, other than the main one, whose seccomp filter lets it open and map files.
	MappingThread string
	// OpensMemoryForWriting says that it can't map a read-only file, even privately.
	OpensMemoryForWriting bool
	// MemoryOpensAmong is empty unless it gives back the memory that a guest frees. It holds
	// these open for as long as it runs, with those of [MemoryFile] and none of [DiskFile].
	MemoryOpensAmong jail.Descriptors
}

// Origin says where a machine's memory comes from.
type Origin int

const (
	// ColdBoot boots the kernel in a private mapping of an empty [MemoryFile].
	ColdBoot Origin = iota
	// TemplateBoot boots the kernel in [MemoryFile], mapped shared, so that the
	// file is the guest's memory.
	TemplateBoot
	// Clone maps a saved machine's [MemoryFile] privately, and loads its state.
	Clone
)

// Plan is the machine that a driver is to make.
type Plan struct {
	Origin  Origin
	Shape   warren.Shape
	Cmdline string
	// Image has the read-only devices of its image: [RootFile], and then any packs.
	Image      []ImageDevice
	RootOnPmem bool
	// Packed says that its root is packed, or will be. Blank is [Spec.Blank].
	Packed, Blank bool
	// BlankPack is the one device of Image that a blank template already has, if any.
	BlankPack ImageDevice
	// Tools gives it [ToolsFile] as a read-only block device: after a flattened root's, and before a packed one's.
	Tools bool
	// Volumes come after all other disks. AddsVolumes says that they are new to a clone.
	Volumes     []Volume
	AddsVolumes bool
	// MapsMemory is [Loading.MapsMemory].
	MapsMemory bool
	Settings
}

// ImageDevice is a file in the hypervisor's working directory.
type ImageDevice struct {
	File  string
	Bytes int64
}

// MostPmemBytes bounds the size of a machine's pmem devices together.
func (p Plan) MostPmemBytes() int64 { return pmemShare * p.Shape.MemBytes }

// Settings are the node's choices for a machine. They are no part of a saved one.
type Settings struct {
	// DiskRate is for the writable disk, and for each volume.
	DiskRate Rate
	// ShareCores turns core scheduling off, so that two machines can run at once on the threads of one core.
	ShareCores bool
}

// Rate bounds what is done in a second. Zero is no bound.
type Rate struct{ Bytes, Operations int64 }

// Dir is a hypervisor's working directory, as the host sees it. The hypervisor
// can put anything there.
type Dir string

// Connect connects to a socket in the directory. It follows no link, and works
// however long the directory's path is.
func (d Dir) Connect(ctx context.Context, name string) (net.Conn, error) {
	fd, err := unix.Open(filepath.Join(string(d), name), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the hypervisor's %s: %w", name, err)
	}
	defer unix.Close(fd)
	var dialer net.Dialer
	return dialer.DialContext(ctx, "unix", fmt.Sprintf("/proc/self/fd/%d", fd))
}

// Await is [Dir.Connect] for a socket that the hypervisor is about to make.
func (d Dir) Await(ctx context.Context, name string) (net.Conn, error) {
	for wait := 500 * time.Microsecond; ; wait = min(wait*5/4, 50*time.Millisecond) {
		conn, err := d.Connect(ctx, name)
		if err == nil {
			return conn, nil
		}
		if err := Sleep(ctx, wait); err != nil {
			return nil, err
		}
	}
}

// Sleep waits for d, or returns the cause with which ctx ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
