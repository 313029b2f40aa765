// Package system turns a bare kernel into the Linux machine that an image expects.
package system

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// CgroupDir is where the cgroup tree is mounted.
const CgroupDir = "/sys/fs/cgroup"

// System is a guest that has booted.
type System struct {
	wire.Boot
	// disk and image are the roots of the two disks under the overlay, which no path leads to any more.
	disk, image *os.File
}

// Start does the part of a boot that needs no image: it loads the drivers, brings up the network and mounts the writable disk.
func Start() (*System, error) {
	// The console's descriptors are all that the kernel provides.
	if err := mountAll("/", kernelMounts); err != nil {
		return nil, err
	}
	gatherProgram()
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return nil, err
	}
	s := &System{Boot: wire.ParseBoot(string(cmdline))}
	err = runSteps([]step{
		{"load the drivers", loadModules},
		{"bring up the network", bringUpNetwork},
		{"set limits", setLimits},
		{"mount the kernel's interfaces", mountInterfaces},
		{"mount the writable disk", s.mountDisk},
	})
	return s, err
}

// EnterRoot does the rest: it mounts the image, and moves to its root.
func (s *System) EnterRoot() error {
	err := runSteps([]step{
		{"mount the image", s.mountRoot},
		{"show the agent's program", showAgent},
		{"move to the image's root", switchRoot},
		{"set the boot id", showGeneration},
	})
	if err != nil {
		return err
	}
	// A full disk, or what a user did to these files, must not keep a guest from starting.
	for _, step := range []step{
		{"mount the tools disk", s.mountTools},
		{"mount the directories that bypass the overlay", s.bypassOverlay},
		{"wrap swapon", wrapSwap},
		{"set the devices' modes", setDeviceModes},
		{"link /etc/mtab", linkMtab},
		{"share the mounts", shareMounts},
	} {
		if err := step.do(); err != nil {
			fmt.Printf("the guest starts, but couldn't %s: %v\n", step.what, err)
		}
	}
	return nil
}

// step is one part of a boot.
type step struct {
	what string
	do   func() error
}

func runSteps(steps []step) error {
	for _, step := range steps {
		if err := step.do(); err != nil {
			return fmt.Errorf("%s: %w", step.what, err)
		}
	}
	return nil
}

func loadModules() error {
	dir := "/" + wire.ModuleDir
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		f, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		err = unix.FinitModule(int(f.Fd()), "", 0)
		_ = f.Close()
		if err != nil && !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("%s: %w", entry.Name(), err)
		}
	}
	// The initramfs is held in the guest's memory.
	return os.RemoveAll(dir)
}

// AvailableMemory returns the bytes that programs could use now.
func AvailableMemory() (int64, error) {
	info, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(info), "MemAvailable:")
	rest, _, _ = strings.Cut(rest, "kB")
	kib, err := strconv.ParseInt(strings.TrimSpace(rest), 10, 64)
	return kib << 10, err
}

// PowerOff ends the machine.
func PowerOff() {
	// Wait until the console's output has been sent.
	_ = unix.IoctlSetInt(2, unix.TCSBRK, 1)
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF)
}
