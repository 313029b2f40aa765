package system

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// This file does what a distribution's init and udev would have done.

// sysctls are the kernel's settings that differ from its own defaults.
var sysctls = map[string]string{
	// Container runtimes allow these two, and images rely on it.
	"net/ipv4/ip_unprivileged_port_start": "0",
	"net/ipv4/ping_group_range":           "0 2147483647",
	// The workload's cgroup is the limit, and forks of large programs then work.
	"vm/overcommit_memory": "1",
	// A machine that is killed loses only its last few seconds of writes.
	"vm/dirty_expire_centisecs": "500",
	// The kernel's own limits follow the size of memory, and are too low for editors, bundlers and search engines in a small guest.
	"fs/inotify/max_user_watches":   "1048576",
	"fs/inotify/max_user_instances": "1024",
	"fs/file-max":                   "9223372036854775807",
	"kernel/pid_max":                "4194304",
	"vm/max_map_count":              "1048576",
	// With the kernel's 10, a program that logs to a socket soon blocks.
	"net/unix/max_dgram_qlen": "512",
}

// minLockedBytes is the kernel's own limit on a user's locked memory, which Debian raises to an eighth of all.
const minLockedBytes = 8 << 20

// interfaceMounts are where tracers, BPF programs, databases and FUSE's tools expect the kernel's interfaces.
var interfaceMounts = []mount{
	{"tracefs", "/sys/kernel/tracing", "tracefs", inert, ""},
	{"debugfs", "/sys/kernel/debug", "debugfs", inert, ""},
	{"securityfs", "/sys/kernel/security", "securityfs", inert, ""},
	{"bpf", "/sys/fs/bpf", "bpf", inert, "mode=700"},
	{"fusectl", "/sys/fs/fuse/connections", "fusectl", inert, ""},
	{"hugetlbfs", "/dev/hugepages", "hugetlbfs", unix.MS_NOSUID | unix.MS_NODEV, ""},
}

// mountInterfaces mounts those that the kernel has.
func mountInterfaces() error {
	known, err := os.ReadFile("/proc/filesystems")
	if err != nil {
		return err
	}
	for _, m := range interfaceMounts {
		if slices.Contains(strings.Fields(string(known)), m.kind) {
			// One that is built in can still be turned off.
			_ = mountAll("/", []mount{m})
		}
	}
	return nil
}

// The groups that nearly all distributions give these numbers.
const (
	ttyGroup  = 5
	diskGroup = 6
)

// deviceModes are udev's. The kernel makes these devices for root alone.
var deviceModes = []struct {
	pattern string
	mode    os.FileMode
	group   int
}{
	{"/dev/fuse", 0o666, 0},
	{"/dev/net/tun", 0o666, 0},
	{"/dev/vsock", 0o666, 0},
	{"/dev/tty", 0o666, ttyGroup},
	{"/dev/ptmx", 0o666, ttyGroup},
	{"/dev/loop*", 0o660, diskGroup},
	{"/dev/vd?", 0o660, diskGroup},
}

func setLimits() error {
	unix.Umask(0o022)
	for name, value := range sysctls {
		err := os.WriteFile("/proc/sys/"+name, []byte(value), 0)
		// An operator's kernel may lack the feature.
		if err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return err
	}
	locked := max(system.Totalram*uint64(system.Unit)/8, minLockedBytes)
	if err := syscall.Setrlimit(unix.RLIMIT_MEMLOCK, &syscall.Rlimit{Cur: locked, Max: locked}); err != nil {
		return err
	}
	// Package syscall's call also makes this the limit of child processes.
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 16, Max: 1 << 20})
}

func setDeviceModes() error {
	for _, devices := range deviceModes {
		paths, _ := filepath.Glob(devices.pattern)
		for _, path := range paths {
			if err := os.Chown(path, 0, devices.group); err != nil {
				return err
			}
			if err := os.Chmod(path, devices.mode); err != nil {
				return err
			}
		}
	}
	return nil
}

func linkMtab() error {
	const mtab = "/etc/mtab"
	// An image that was exported from a container can have an empty one.
	if info, err := os.Lstat(mtab); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		_ = os.Remove(mtab)
	}
	return linkIfAbsent(mtab, "../proc/self/mounts")
}

// shareMounts lets mounts reach other mount namespaces, as containers' shared volumes need.
func shareMounts() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") }
