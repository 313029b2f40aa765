package vmm

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/phase"
	"github.com/warren-sandbox/warren/internal/rollback"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm/diskguard"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

const (
	// Each node takes one block of uids, far above those of people and containers.
	firstUID     = 0x7000_0000
	uidBlocks    = 4000
	uidsPerBlock = 1 << 16

	// A panic restarts the guest at once, and a restart ends the machine. Bounce
	// buffers would take 64 MiB, and no virtio device needs them. Without init_on_alloc, the
	// guest can hold its free memory for a capture and not write to it.
	kernelArgs = "console=ttyS0 quiet printk.time=1 panic=-1 swiotlb=noforce no_timer_check " +
		"cryptomgr.notests i8042.noaux i8042.nokbd init_on_alloc=0" + quietArgs
	// quietArgs stop the timers that would wake an idle guest several times a second. One of them
	// gathers huge pages, each of which takes 2 MiB of the host.
	quietArgs = " tsc=nowatchdog nowatchdog sysctl.vm.compaction_proactiveness=0 transparent_hugepage=madvise"
)

// PhaseNamespace is the last phase of a start before the hypervisor's process.
const PhaseNamespace = "namespace"

// Config is what all of a node's machines share.
type Config struct {
	// Driver starts new machines. Older are other builds of the same hypervisor, for the memory that they saved.
	Driver Driver
	Older  []Driver
	// RootDevice is for machines that boot. Empty means [RootAuto].
	RootDevice RootDevice
	// Scope sets this node's uids and cgroups apart from others on the same machine.
	Scope string
	// Kernel and Initramfs are root's, read-only, and best on the machines' filesystem.
	Kernel, Initramfs string
	// Tools is the tools disk, which is like them. It may be empty.
	Tools string
	// WithholdTools, if it is set, says when a new machine must do without that, because another node couldn't resume it.
	WithholdTools func() bool
	Settings      Settings
	Log           *slog.Logger
}

// Host starts and adopts one node's machines.
type Host struct {
	Config
	Traits
	cgroups  jail.Cgroup
	firstUID int
	// buffers has a place for each [Saving] that holds one.
	buffers chan struct{}
	// punchAllHoles has the builds that have belied [Traits.MemoryOpensAmong].
	punchAllHoles sync.Map

	// guard and ledger are nil until [Host.GuardDisk].
	guard  *diskguard.Guard
	ledger *capacity.Ledger
	// open ends at [Host.Close], and the workers with it.
	open    context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu   sync.Mutex
	uids map[int]bool
	// machines are those that are up.
	machines []*Machine
}

// NewHost makes the cgroup that will hold the machines.
func NewHost(c Config) (*Host, error) {
	sum := sha256.Sum256([]byte(c.Scope))
	h := &Host{Config: c, Traits: c.Driver.Traits(), buffers: make(chan struct{}, maxBuffers), uids: map[int]bool{}}
	h.firstUID = firstUID + int(binary.BigEndian.Uint32(sum[:])%uidBlocks)*uidsPerBlock
	cgroups, err := jail.NewParent(fmt.Sprintf("warren-%x", sum[:6]))
	switch {
	case err == nil:
		h.cgroups = cgroups
	case h.Isolates:
		return nil, warren.Errorf(warren.ErrUnsupported,
			"machines can't be given cgroups: %w; in a container, mount /sys/fs/cgroup writable", err)
	default:
		c.Log.Warn("machines will have no memory or CPU limits", "error", err)
	}
	h.open, h.cancel = context.WithCancel(context.Background())
	h.workers.Go(func() { h.watchHypervisors(h.open) })
	return h, nil
}

// Close leaves the machines running.
func (h *Host) Close() {
	h.cancel()
	h.workers.Wait()
	h.cgroups.RemoveIfEmpty()
}

// Spec describes a machine.
type Spec struct {
	// Dir is made for the machine, and goes with it.
	Dir    string
	Origin Origin
	// Template is the directory of the saved machine that a [Clone] copies.
	Template string
	// Saved describes that machine, unless [Machine.SaveTemplate] saved it.
	Saved *Saved
	Shape warren.Shape
	// CPUMillicores, if it is below the shape's vCPUs, is for [Machine.CapCPU].
	CPUMillicores int
	// Root is the image's disk, and Disk the writable one, on Dir's filesystem.
	Root, Disk string
	// Volumes are those of Saved, if it has any. A clone of a machine that had none is given them as new devices.
	Volumes []Volume
	// Packed is set if Root is packed.
	Packed *Packed
	// Blank makes a [TemplateBoot] with no Root. For a [Clone] it says that Template is such a one, and that a packed Root is to be added.
	Blank bool
	// TemplateHasVolumes says that a [Clone]'s template already has a device for each of Volumes.
	TemplateHasVolumes bool
	// BlankPackBytes is the size of a pmem device that the blank template has. In a clone, that device is the root's first pack.
	BlankPackBytes int64
	Console        Console
}

// Packed is what a machine needs besides a packed root.
type Packed struct {
	// Packs are the files of its devices, in order. Any user can read them.
	Packs []string
	// Original is the root that keeps their contents stored. [Spec.Root] may be a copy of it.
	Original string
}

// imageFiles returns the paths of the files that are the devices of its image.
func (s Spec) imageFiles() []string {
	switch {
	case s.Packed != nil:
		return append([]string{s.Root}, s.Packed.Packs...)
	case s.Blank:
		return nil
	}
	return []string{s.Root}
}

func (s Spec) diff() cowfs.Diff {
	if s.Saved == nil {
		return nil
	}
	return s.Saved.Diff
}

// Plan returns what the driver would be asked to make.
func (h *Host) Plan(s Spec) (Plan, error) {
	p := Plan{Origin: s.Origin, Shape: s.Shape, Packed: s.Packed != nil || s.Blank, Blank: s.Blank}
	var imageBytes int64
	for i, path := range s.imageFiles() {
		info, err := os.Stat(path)
		if err != nil {
			return Plan{}, err
		}
		device := ImageDevice{File: RootFile, Bytes: info.Size()}
		if i > 0 {
			device.File = PackFile(i - 1)
		}
		p.Image = append(p.Image, device)
		imageBytes += device.Bytes
	}
	if s.BlankPackBytes > 0 {
		p.BlankPack = ImageDevice{File: PackFile(0), Bytes: s.BlankPackBytes}
	}
	if s.BlankPackBytes > 0 && s.Root == "" {
		p.Image = []ImageDevice{p.BlankPack}
	}
	p.Volumes = s.Volumes
	p.AddsVolumes = s.Origin == Clone && !s.TemplateHasVolumes && (s.Saved == nil || len(s.Saved.Volumes) == 0)
	p.RootOnPmem = len(p.Image) > 0 && h.RootDevice.On(h.Traits) == RootPmem && imageBytes <= p.MostPmemBytes()
	p.Tools = h.Tools != "" && (h.WithholdTools == nil || !h.WithholdTools())
	if s.Saved != nil {
		p.RootOnPmem = s.Saved.RootOnPmem
		p.Tools = s.Saved.Tools
	}
	if s.BlankPackBytes > 0 && (!p.RootOnPmem || !slices.Contains(p.Image, p.BlankPack)) {
		return Plan{}, fmt.Errorf("the template is for an image on pmem whose first pack has %d bytes", s.BlankPackBytes)
	}
	boot := wire.Boot{Root: p.root(), Vsock: h.Vsock, Tools: p.Tools, Rescan: p.Blank && !h.AnnouncesDevices}
	p.Cmdline = kernelArgs + " " + boot.Args()
	return p, nil
}

func (p Plan) root() wire.Root {
	switch {
	case p.Blank:
		return wire.RootLater
	case p.Packed:
		return wire.RootPacked
	case p.RootOnPmem:
		return wire.RootOnPmem
	}
	return wire.RootOnBlock
}

// Start returns a machine that runs, although its agent may not answer yet. On
// error nothing is left of it.
func (h *Host) Start(ctx context.Context, s Spec) (_ *Machine, err error) {
	plan, err := h.Plan(s)
	if err != nil {
		return nil, err
	}
	if s.Origin != TemplateBoot {
		plan.Settings = h.Settings
	}
	driver, err := h.driverFor(s.Saved)
	if err != nil {
		return nil, err
	}
	state, err := loadingOf(driver, s)
	if err != nil {
		return nil, fmt.Errorf("read the saved machine: %w", err)
	}
	plan.MapsMemory = state.MapsMemory
	if err := os.Mkdir(s.Dir, 0o700); err != nil {
		return nil, err
	}
	uid := h.takeUID()
	m := h.newMachine(s.Dir, s.Console)
	traits := driver.Traits()
	m.driver = driver
	m.record = record{Driver: h.Name, UID: uid, Cgroup: h.cgroups.Child(strconv.Itoa(uid)), Saved: Saved{
		Shape: s.Shape, RootOnPmem: plan.RootOnPmem, Tools: plan.Tools, VMM: traits.Name, VMMVersion: traits.Version, VMMBuild: traits.Build,
		Volumes: s.Volumes,
	}}
	var undo rollback.Stack
	undo.Push(m.Destroy)
	defer undo.RunOnError(ctx, &err)

	if err := m.record.write(s.Dir); err != nil {
		return nil, err
	}
	if err := h.prepareJailDir(ctx, m, s, state); err != nil {
		return nil, fmt.Errorf("prepare the machine's directory: %w", err)
	}
	phase.End(ctx, "files")
	if err := m.launch(ctx, plan, h.limits(s.Shape)); err != nil {
		return nil, err
	}
	if err := m.limitFiles(); err != nil {
		return nil, fmt.Errorf("limit the hypervisor's files: %w", err)
	}
	m.guardWrites(s.Origin == TemplateBoot)
	if _, loads := driver.(Loader); !loads && len(s.diff()) > 0 {
		if err := m.layDiff(ctx, s); err != nil {
			return nil, err
		}
	}
	start := func(ctx context.Context, dir Dir) error { return driver.Start(ctx, dir, plan, m.onceLoaded(s)) }
	if err := m.drive(ctx, start); err != nil {
		return nil, err
	}
	if s.Origin != Clone {
		m.booted = time.Now()
	}
	if plan.RootOnPmem && h.Isolates {
		err := m.protectRoot(ctx, plan.Image)
		// Saved memory can have no other device, so it resumes all the same.
		if err != nil && s.Saved == nil {
			return nil, err
		}
		if err != nil {
			h.Log.Warn("the machine's cold reads of its root disk will count as its own memory", "error", err)
		}
	}
	if err := m.lockWorkDir(); err != nil {
		return nil, fmt.Errorf("lock the machine's directory: %w", err)
	}
	if err := m.checkSkippedHoles(ctx); err != nil {
		return nil, err
	}
	phase.End(ctx, "hypervisor")
	// Without a kernel to boot again, a guest's restart ends its machine.
	if err := os.Remove(filepath.Join(string(m.workDir()), KernelFile)); err != nil {
		return nil, err
	}
	h.include(m)
	return m, nil
}

// onceLoaded returns what is done before the machine runs. A template's memory must all be its file.
func (m *Machine) onceLoaded(s Spec) func(context.Context) error {
	switch s.Origin {
	case ColdBoot:
		return m.useHugePagesAfterBoot
	case Clone:
		return func(ctx context.Context) error { return m.readyClone(ctx, s) }
	}
	return nil
}

func (h *Host) limits(s warren.Shape) jail.Limits {
	// The hypervisor's own threads get a core's worth besides the guest's.
	millicores := 1000*s.VCPUs + 1000
	// Page tables, the host's and KVM's, grow with the guest, and each vCPU has a thread and state in KVM.
	memory := s.MemBytes + s.MemBytes/128 + int64(s.VCPUs)<<19 + h.OverheadBytes
	return jail.Limits{MemBytes: memory, CPUMillicores: millicores, Threads: 256 + 4*s.VCPUs}
}

// CapCPU holds the machine to a share of processor time, if that is below its vCPUs.
func (m *Machine) CapCPU(millicores int) error {
	if millicores <= 0 || millicores >= 1000*m.Shape().VCPUs {
		return nil
	}
	limits := m.host.limits(m.Shape())
	limits.CPUMillicores = millicores
	return m.record.Cgroup.Create(limits)
}

// launch starts the hypervisor's process.
func (m *Machine) launch(ctx context.Context, plan Plan, limits jail.Limits) (err error) {
	h := m.host
	if err := m.record.Cgroup.Create(limits); err != nil {
		return fmt.Errorf("make the machine's cgroup: %w", err)
	}
	phase.End(ctx, "cgroup")
	if m.network, err = network.New(m.record.UID); err != nil {
		return err
	}
	m.sockets, m.socketsErr = m.network.Listen()
	phase.End(ctx, PhaseNamespace)
	output, err := m.openConsole()
	if err != nil {
		return fmt.Errorf("open the machine's console: %w", err)
	}
	m.skipHoles = m.holesToSkip(plan)
	path, args := m.driver.Command(plan)
	m.process, err = jail.Start(jail.Spec{
		Path: path, Args: args, Dir: string(m.workDir()), Mountpoint: filepath.Join(m.dir, jailDir),
		UID: m.record.UID, KVM: h.Isolates, Lenient: !h.Isolates, Network: m.network, Cgroup: m.record.Cgroup, Output: output,
		SkipHoles: m.skipHoles,
	})
	if err != nil {
		return err
	}
	m.record.Process = &m.process.Identity
	if err := m.process.Confine(m.record.Cgroup); err != nil {
		return fmt.Errorf("confine the hypervisor: %w", err)
	}
	defer phase.End(ctx, "jail")
	return m.record.write(m.dir)
}

func (h *Host) takeUID() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	uid := h.firstUID
	for h.uids[uid] {
		uid++
	}
	h.uids[uid] = true
	return uid
}

func (h *Host) holdUID(uid int, held bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if held {
		h.uids[uid] = true
	} else {
		delete(h.uids, uid)
	}
}
