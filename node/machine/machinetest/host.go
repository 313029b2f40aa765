package machinetest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// serialFile names the machine whose directory it is in. workDir has hard links to that machine's files.
	serialFile = "serial"
	workDir    = "vm"
	// requestTime is how long a request to a machine takes, which lets other things happen meanwhile.
	requestTime = 2 * time.Millisecond
)

var errKilled = errors.New("the node's process has been killed")

// host is a [machine.Host].
type host struct {
	process *Process
	cfg     vmm.Config
}

// pass passes a fault point.
func (p *Process) pass(point string, vm *VM) error {
	time.Sleep(requestTime)
	if p.alive.Err() != nil {
		return errKilled
	}
	err := p.computer.hooks.Fault(point, vm)
	if p.alive.Err() != nil {
		return errKilled
	}
	return err
}

func (h *host) Start(ctx context.Context, spec vmm.Spec) (machine.Machine, error) {
	if err := h.process.pass("machine.Start", nil); err != nil {
		return nil, warren.Errorf(warren.ErrBootFailed, "%w", err)
	}
	if err := os.Mkdir(spec.Dir, 0o700); err != nil {
		return nil, err
	}
	computer := h.process.computer
	vm := computer.newVM(spec)
	if err := h.prepare(ctx, vm, spec); err != nil {
		_ = os.RemoveAll(spec.Dir)
		return nil, warren.Errorf(warren.ErrBootFailed, "%w", err)
	}
	vm.update(vm.resetThawTimer)
	computer.mu.Lock()
	computer.running[vm.Serial] = vm
	computer.mu.Unlock()
	return h.newHandle(vm, spec.Dir, spec.Console), nil
}

// prepare fills a machine's directory, and gives it its memory.
func (h *host) prepare(ctx context.Context, vm *VM, spec vmm.Spec) error {
	if err := h.linkFiles(ctx, spec); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(spec.Dir, serialFile), []byte(strconv.FormatInt(vm.Serial, 10)), 0o600); err != nil {
		return err
	}
	if err := h.checkDiskIsFree(spec.Disk); err != nil {
		return h.misused(err)
	}
	if spec.Origin != vmm.Clone {
		if err := formatIfNew(spec.Disk); err != nil {
			return err
		}
	}
	d, err := readDisk(spec.Disk)
	if err != nil {
		return h.misused(fmt.Errorf("%s is no guest's disk: %w", spec.Disk, err))
	}
	if spec.Origin != vmm.Clone {
		vm.memory.DiskWrites = d.Writes
		return newMemoryFile(filepath.Join(spec.Dir, workDir, vmm.MemoryFile), spec.Shape.MemBytes, nil)
	}
	vm.unstarted = true
	vm.memory, err = loadMemory(ctx, spec)
	if err != nil {
		return err
	}
	if vm.memory.DiskWrites != d.Writes {
		return h.misused(fmt.Errorf("the memory in %s goes with a disk of %d writes, and was given one of %d",
			spec.Template, vm.memory.DiskWrites, d.Writes))
	}
	if err := vm.checkVolumes(); err != nil {
		return h.misused(err)
	}
	return nil
}

func (h *host) misused(err error) error {
	h.process.computer.hooks.Misused(err)
	return err
}

func (h *host) linkFiles(ctx context.Context, spec vmm.Spec) error {
	files := map[string]string{
		vmm.DiskFile: spec.Disk, vmm.RootFile: spec.Root, vmm.KernelFile: h.cfg.Kernel, vmm.InitramfsFile: h.cfg.Initramfs,
	}
	for i := range spec.Volumes {
		files[vmm.VolumeFile(i)] = filepath.Join(filepath.Dir(spec.Disk), vmm.VolumeFile(i))
	}
	if spec.Root == "" {
		delete(files, vmm.RootFile)
	}
	if spec.Saved != nil {
		files[vmm.KernelFile] = filepath.Join(spec.Template, vmm.KernelFile)
		files[vmm.InitramfsFile] = filepath.Join(spec.Template, vmm.InitramfsFile)
	}
	if spec.Origin == vmm.Clone {
		files[vmm.MemoryFile] = filepath.Join(spec.Template, vmm.MemoryFile)
	}
	if err := os.Mkdir(filepath.Join(spec.Dir, workDir), 0o700); err != nil {
		return err
	}
	for name, source := range files {
		if err := cowfs.Link(ctx, source, filepath.Join(spec.Dir, workDir, name)); err != nil {
			return err
		}
	}
	if spec.Packed == nil {
		return nil
	}
	return os.Link(spec.Packed.Original, filepath.Join(spec.Dir, vmm.RootFile))
}

// checkDiskIsFree refuses a disk that another machine runs on.
func (h *host) checkDiskIsFree(path string) error {
	wanted, _ := os.Stat(path)
	for _, other := range h.process.computer.Running() {
		other.mu.Lock()
		used, _ := os.Stat(other.diskPath())
		other.mu.Unlock()
		if os.SameFile(wanted, used) {
			return fmt.Errorf("%s is in use by machine %d", path, other.Serial)
		}
	}
	return nil
}

func (h *host) Adopt(_ context.Context, dir string, console vmm.Console) (machine.Machine, error) {
	text, _ := os.ReadFile(filepath.Join(dir, serialFile))
	serial, _ := strconv.ParseInt(string(text), 10, 64)
	for _, vm := range h.process.computer.Running() {
		if vm.Serial == serial {
			return h.newHandle(vm, dir, console), nil
		}
	}
	return nil, os.RemoveAll(dir)
}

func (h *host) Plan(spec vmm.Spec) (vmm.Plan, error) {
	return vmm.Plan{Origin: spec.Origin, Shape: spec.Shape, Blank: spec.Blank}, nil
}

func (h *host) CanResume(saved vmm.Saved) error {
	if saved.Release() != traits.Release() {
		return fmt.Errorf("needs %s %s, and the node runs %s %s", saved.VMM, saved.VMMVersion, traits.Name, traits.Version)
	}
	return nil
}

func (h *host) Hypervisor() vmm.Traits                      { return traits }
func (h *host) OlderHypervisors() []vmm.Traits              { return nil }
func (h *host) ShareMemory(path string) error               { return os.Chmod(path, 0o444) }
func (h *host) GuardDisk(vmm.Floor, *capacity.Ledger) error { return nil }
func (h *host) Close()                                      {}
