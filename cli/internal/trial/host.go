package trial

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Host has the facts of a machine that bear on a bug. What can't be read is left empty. It has nothing
// that can hold a secret or name the machine: no host name, addresses, kernel command line or mount options.
type Host struct {
	Kernel       string `json:"kernel"`
	Distribution string `json:"distribution"`
	Processor    string `json:"processor"`
	Microcode    string `json:"microcode"`
	Processors   int    `json:"processors"`
	// ProcessorFlags has only those that bear on virtualization.
	ProcessorFlags    []string `json:"processor_flags"`
	MemBytes          int64    `json:"mem_bytes"`
	AvailableMemBytes int64    `json:"available_mem_bytes"`
	SwapBytes         int64    `json:"swap_bytes"`
	// Cgroups is v1, v2, hybrid or none.
	Cgroups         string `json:"cgroups"`
	SecurityModules string `json:"security_modules"`
	// Filesystem and FreeDiskBytes are those of the data directory.
	Filesystem    string `json:"filesystem"`
	FreeDiskBytes int64  `json:"free_disk_bytes"`
	// Limits are this process's, as soft/hard.
	Limits map[string]string `json:"limits"`
	// Settings has the kernel's, by their files.
	Settings map[string]string `json:"settings"`
}

var virtualizationFlags = []string{
	"vmx", "svm", "ept", "npt", "hypervisor", "constant_tsc", "nonstop_tsc", "tsc_scale", "la57", "avx2", "avx512f", "amx_tile",
}

var settingFiles = []string{
	"/proc/sys/fs/file-max", "/proc/sys/fs/nr_open", "/proc/sys/kernel/pid_max", "/proc/sys/kernel/threads-max",
	"/proc/sys/kernel/yama/ptrace_scope", "/proc/sys/user/max_mnt_namespaces", "/proc/sys/user/max_net_namespaces",
	"/proc/sys/user/max_pid_namespaces", "/proc/sys/vm/max_map_count", "/proc/sys/vm/overcommit_memory",
	"/sys/devices/system/clocksource/clocksource0/current_clocksource", "/sys/devices/system/cpu/smt/control",
	"/sys/fs/cgroup/cgroup.controllers", "/sys/fs/selinux/enforce", "/sys/kernel/mm/transparent_hugepage/enabled",
	"/sys/kernel/security/lockdown", "/sys/module/apparmor/parameters/enabled",
	"/sys/module/kvm_amd/parameters/nested", "/sys/module/kvm_amd/parameters/npt",
	"/sys/module/kvm_intel/parameters/nested", "/sys/module/kvm_intel/parameters/ept",
}

// DescribeHost describes this machine. dataDir need not exist.
func DescribeHost(dataDir string) Host {
	cpu := readFields("/proc/cpuinfo", ":")
	memory := readFields("/proc/meminfo", ":")
	h := Host{
		Kernel:       readText("/proc/sys/kernel/osrelease") + " " + readText("/proc/sys/kernel/version"),
		Distribution: strings.Trim(readFields("/etc/os-release", "=")["PRETTY_NAME"], `"'`),

		Processor:  fmt.Sprintf("%s (%s, family %s, model %s)", cpu["model name"], cpu["vendor_id"], cpu["cpu family"], cpu["model"]),
		Microcode:  cpu["microcode"],
		Processors: runtime.NumCPU(),
		ProcessorFlags: slices.DeleteFunc(strings.Fields(cpu["flags"]), func(flag string) bool {
			return !slices.Contains(virtualizationFlags, flag)
		}),

		MemBytes:          kibToBytes(memory["MemTotal"]),
		AvailableMemBytes: kibToBytes(memory["MemAvailable"]),
		SwapBytes:         kibToBytes(memory["SwapTotal"]),

		Cgroups:         cgroupMode(),
		SecurityModules: readText("/sys/kernel/security/lsm"),
		Limits:          limits(),
		Settings:        map[string]string{},
	}
	h.Filesystem, h.FreeDiskBytes = filesystemOf(dataDir)
	for _, path := range settingFiles {
		value := readText(path)
		if value != "" {
			h.Settings[path] = value
		}
	}
	return h
}

func cgroupMode() string {
	switch {
	case !isMissing("/sys/fs/cgroup/cgroup.controllers"):
		return "v2"
	case !isMissing("/sys/fs/cgroup/unified/cgroup.controllers"):
		return "hybrid"
	case !isMissing("/sys/fs/cgroup/memory"):
		return "v1"
	}
	return "none"
}

func limits() map[string]string {
	text := func(limit uint64) string {
		if limit == unix.RLIM_INFINITY {
			return "unlimited"
		}
		return fmt.Sprint(limit)
	}
	found := map[string]string{}
	for name, resource := range map[string]int{
		"open_files": unix.RLIMIT_NOFILE, "processes": unix.RLIMIT_NPROC, "locked_memory": unix.RLIMIT_MEMLOCK,
		"address_space": unix.RLIMIT_AS, "file_size": unix.RLIMIT_FSIZE,
	} {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) == nil {
			found[name] = text(limit.Cur) + "/" + text(limit.Max)
		}
	}
	return found
}

// filesystemOf describes the one that dir is on, or would be made on.
func filesystemOf(dir string) (kind string, freeBytes int64) {
	dir = filepath.Clean(dir)
	for isMissing(dir) && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	var space unix.Statfs_t
	if unix.Statfs(dir, &space) == nil {
		freeBytes = int64(space.Bavail) * space.Bsize
	}
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_MNT_ID, &stat) != nil {
		return "", freeBytes
	}
	mounts, _ := procfs.GetMounts()
	for _, mount := range mounts {
		if uint64(mount.MountID) == stat.Mnt_id {
			kind = mount.FSType
		}
	}
	return kind, freeBytes
}

func readText(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

// readFields returns the values in a file's lines, by what is before the separator.
func readFields(path, separator string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(readText(path)) {
		name, value, _ := strings.Cut(line, separator)
		fields[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return fields
}

func kibToBytes(text string) int64 {
	var kib int64
	_, _ = fmt.Sscan(text, &kib)
	return kib << 10
}
