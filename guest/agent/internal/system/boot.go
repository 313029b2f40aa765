// Package system turns a bare kernel into the Linux machine that an image expects.
package system

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// CgroupDir is where the cgroup tree is mounted.
const CgroupDir = "/sys/fs/cgroup"

// System is a guest that has booted.
type System struct {
	wire.Boot
	// disk is the root of the writable disk, which no path leads to any more.
	disk *os.File
}

// Boot loads the drivers, moves to the image's root and brings up the network.
func Boot() (*System, error) {
	// The console's descriptors are all that the kernel provides.
	if err := mountAll("/", kernelMounts); err != nil {
		return nil, err
	}
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return nil, err
	}
	s := &System{Boot: wire.ParseBoot(string(cmdline))}
	for _, step := range []struct {
		what string
		do   func() error
	}{
		{"load the drivers", loadModules},
		{"mount the disks", s.mountRoot},
		{"move to the image's root", switchRoot},
		{"set the boot id", showGeneration},
		{"bring up the network", bringUpNetwork},
		{"set limits", setLimits},
	} {
		if err := step.do(); err != nil {
			return nil, fmt.Errorf("%s: %w", step.what, err)
		}
	}
	return s, nil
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

func setLimits() error {
	unix.Umask(0o022)
	for name, value := range map[string]string{
		// Container runtimes allow these two, and images rely on it.
		"net/ipv4/ip_unprivileged_port_start": "0",
		"net/ipv4/ping_group_range":           "0 2147483647",
		// The workload's cgroup is the limit, and forks of large programs then work.
		"vm/overcommit_memory": "1",
		// A machine that is killed loses only its last few seconds of writes.
		"vm/dirty_expire_centisecs": "500",
	} {
		if err := os.WriteFile("/proc/sys/"+name, []byte(value), 0); err != nil {
			return err
		}
	}
	// Package syscall's call also makes this the limit of child processes.
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 16, Max: 1 << 20})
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
