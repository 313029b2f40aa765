// Package qemu is the development driver. It emulates the processor, so it needs
// no KVM. It is slow, and it is not a security boundary.
//
// It is implementation, and no part of Warren's Go API.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm"
)

// Name is the driver's name.
const Name = "qemu"

const (
	program        = "qemu-system-x86_64"
	incomingSocket = "incoming.sock"
	stateFile      = "devices"
	// firstPackedSlot is the PCI slot of a packed root, which its packs follow.
	firstPackedSlot = 0x10
	// firstVolumeSlot is above those that QEMU gives out by itself.
	firstVolumeSlot = firstPackedSlot - warren.MaxVolumes
)

type driver struct{ path, version string }

// New returns a driver for the QEMU on PATH.
func New(ctx context.Context) (vmm.Driver, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, warren.Errorf(warren.ErrNotFound,
			"%s is not on PATH; install it, with `sudo apt-get install qemu-system-x86` on Debian", program)
	}
	out, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("run %s --version: %w", path, err)
	}
	version, _, _ := strings.Cut(string(out), "\n")
	return driver{path, strings.TrimPrefix(version, "QEMU emulator version ")}, nil
}

func (d driver) Traits() vmm.Traits {
	return vmm.Traits{
		Name: Name, Version: d.version, OverheadBytes: 384 << 20,
		OpensMemoryForWriting: true, WaitsForRoom: true, PmemWorks: true,
		// Its threads all have the start of the program's name. The oldest only frees memory.
		MappingThread: program[:15],
	}
}

func (d driver) Command(p vmm.Plan) (string, []string) {
	memory := fmt.Sprintf("memory-backend-file,id=ram,size=%d,mem-path=%s,share=%t",
		p.Shape.MemBytes, vmm.MemoryFile, p.Origin == vmm.TemplateBoot)
	args := []string{
		"-S", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny",
		// These two leave only devices in the saved state.
		"-M", "q35,suppress-vmdesc=on,memory-backend=ram,smm=off,sata=off,smbus=off", "-global", "migration.send-configuration=off",
		// With a thread for each processor, a guest can crash while its kernel patches itself.
		"-accel", "tcg,thread=single,tb-size=64", "-cpu", "max,la57=off,svm=off", "-smp", strconv.Itoa(p.Shape.VCPUs),
		"-object", memory, "-m", fmt.Sprintf("%dM,slots=1,maxmem=%dM", p.Shape.MemBytes>>20, (p.Shape.MemBytes+pmemRoom(p))>>20),
		"-kernel", vmm.KernelFile, "-initrd", vmm.InitramfsFile, "-append", p.Cmdline + emulationArgs + noCmpxchg16b,
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
		"-qmp", "unix:" + monitorSocket + ",server=on,wait=off",
		"-netdev", "tap,id=net,script=no,downscript=no,ifname=" + network.TapName,
		"-device", "virtio-net-pci,netdev=net,romfile=,mac=" + network.GuestMAC,
	}
	diskOptions := fmt.Sprintf(",discard=unmap,throttling.bps-total=%d,throttling.iops-total=%d", p.DiskRate.Bytes, p.DiskRate.Operations)
	args = append(args, drive(vmm.DiskFile, diskOptions, "")...)
	if !p.Packed {
		args = append(args, imageDevice(p, p.Image[0], "pmem", "")...)
	}
	if p.Tools {
		args = append(args, drive(vmm.ToolsFile, ",readonly=on", "")...)
	}
	if p.Packed {
		// A clone of a blank template starts with devices that the saved state lacks, so the others must keep their slots.
		for i, device := range p.Image {
			args = append(args, imageDevice(p, device, device.File, fmt.Sprintf(",addr=%#x", firstPackedSlot+i))...)
		}
	}
	for i, v := range p.Volumes {
		options := diskOptions
		if v.ReadOnly {
			options += ",readonly=on"
		}
		args = append(args, drive(vmm.VolumeFile(i), options, fmt.Sprintf(",addr=%#x,serial=%s", firstVolumeSlot+i, wire.VolumeSerial(i)))...)
	}
	if p.Origin == vmm.Clone {
		args = append(args, "-incoming", "unix:"+incomingSocket)
	}
	return d.path, args
}

// pmemRoom is the address space for pmem devices. A blank template and its clones must have the same.
func pmemRoom(p vmm.Plan) int64 {
	if p.Packed {
		return p.MostPmemBytes()
	}
	return p.Image[0].Bytes
}

func drive(file, options, slot string) []string {
	return []string{
		"-drive", "if=none,format=raw,werror=enospc,id=" + file + ",file=" + file + options,
		"-device", "virtio-blk-pci,drive=" + file + slot,
	}
}

func imageDevice(p vmm.Plan, device vmm.ImageDevice, memoryID, slot string) []string {
	if !p.RootOnPmem {
		return drive(device.File, ",readonly=on", slot)
	}
	return []string{
		"-object", fmt.Sprintf("memory-backend-file,id=%s,size=%d,mem-path=%s,share=on,readonly=on", memoryID, device.Bytes, device.File),
		"-device", "virtio-pmem-pci,memdev=" + memoryID + slot,
	}
}

func (d driver) Start(ctx context.Context, dir vmm.Dir, p vmm.Plan, loaded func(context.Context) error) error {
	return withMonitor(ctx, dir, func(m *monitor) error {
		if p.Origin == vmm.Clone {
			if err := load(ctx, dir, m); err != nil {
				return err
			}
		}
		if loaded != nil {
			if err := loaded(ctx); err != nil {
				return err
			}
		}
		return m.run("cont", nil, nil)
	})
}

// load sends the saved state in as a migration, which every QEMU takes from a socket.
func load(ctx context.Context, dir vmm.Dir, m *monitor) error {
	state, err := os.OpenInRoot(string(dir), filepath.Join(vmm.StateDir, stateFile))
	if err != nil {
		return err
	}
	defer state.Close()
	conn, err := dir.Await(ctx, incomingSocket)
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	_, err = io.Copy(conn, state)
	if err := errors.Join(err, conn.Close()); err != nil {
		return fmt.Errorf("send the saved state: %w", err)
	}
	for {
		var now struct{ Status string }
		if err := m.run("query-status", nil, &now); err != nil || now.Status != "inmigrate" {
			return err
		}
		if err := vmm.Sleep(ctx, 2*time.Millisecond); err != nil {
			return err
		}
	}
}

func (driver) Pause(ctx context.Context, dir vmm.Dir) error {
	return withMonitor(ctx, dir, func(m *monitor) error { return m.run("stop", nil, nil) })
}

func (driver) Resume(ctx context.Context, dir vmm.Dir) error {
	return withMonitor(ctx, dir, func(m *monitor) error { return m.run("cont", nil, nil) })
}

func (driver) Ping(ctx context.Context, dir vmm.Dir) error {
	var now struct{ Status string }
	err := withMonitor(ctx, dir, func(m *monitor) error { return m.run("query-status", nil, &now) })
	if err == nil && now.Status == "io-error" {
		return vmm.ErrWaitsForRoom
	}
	return err
}

func (driver) Save(ctx context.Context, dir vmm.Dir) error {
	return withMonitor(ctx, dir, func(m *monitor) error {
		// No Xen is involved: this is the one command that saves devices without memory.
		return m.run("xen-save-devices-state", map[string]any{"filename": vmm.StateDir + "/" + stateFile, "live": false}, nil)
	})
}

func (driver) ExportState(read func(string) ([]byte, error)) (map[string][]byte, error) {
	state, err := read(stateFile)
	return map[string][]byte{stateFile: state}, err
}

func (driver) Dial(ctx context.Context, _ vmm.Dir, ns *network.Namespace) (net.Conn, error) {
	return ns.DialGuest(ctx, wire.Port)
}

// emulationArgs turn off defences that are dear under emulation, which is no boundary anyway. QEMU
// translates a program again at each new address, and a retpoline defeats its chaining of code.
const emulationArgs = " norandmaps mitigations=off"

// noCmpxchg16b keeps the kernel, and not programs, from using that instruction. A guest has taken a double fault
// straight after one in its allocator, as it would if the emulation left wrong flags for an interrupt to save.
const noCmpxchg16b = " clearcpuid=cx16"
