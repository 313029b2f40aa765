package hostcheck

import (
	"errors"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
)

// MinimumLinux is the first release that has all that a node and Cloud Hypervisor need.
// It is only ever shown: distributions add features to older releases, and builds leave some out.
const MinimumLinux = "5.16"

const upgradeAdvice = "boot Linux " + MinimumLinux +
	" or later (on Ubuntu 22.04, run `sudo apt-get install linux-generic-hwe-22.04` and reboot)"

// feature is something that the node needs of the kernel with either driver.
type feature struct {
	name string
	// since is the version of Linux that brought it. It is empty for one that every kernel in use may have.
	since string
	// option is what the kernel must be built with, if it can be left out.
	option string
	probe  func() error
}

var features = []feature{
	{name: "clone3 with CLONE_INTO_CGROUP", since: "5.7", probe: probeCloneIntoCgroup},
	{name: "waitid with P_PIDFD", since: "5.4", probe: probeWaitForPidfd},
	{name: "seccomp filters", option: "CONFIG_SECCOMP_FILTER", probe: probeSeccomp},
	{name: "process_vm_readv", option: "CONFIG_CROSS_MEMORY_ATTACH", probe: probeReadProcess},
	{name: "page maps", option: "CONFIG_PROC_PAGE_MONITOR", probe: probeFile("/proc/self/pagemap")},
	{name: "network namespaces", option: "CONFIG_NET_NS", probe: probeFile("/proc/self/ns/net")},
	{name: "PID namespaces", option: "CONFIG_PID_NS", probe: probeFile("/proc/self/ns/pid")},
	{name: "IPC namespaces", option: "CONFIG_IPC_NS", probe: probeFile("/proc/self/ns/ipc")},
}

// Kernel checks for the system calls and files with which the node starts, watches and captures
// machines, by trying each. [KVM], [Landlock], [Cgroups], [Tun] and [Egress] check the rest.
func Kernel() error {
	for _, f := range features {
		err := f.probe()
		if err == nil {
			continue
		}
		const filtered = "; in a container, check that its seccomp profile allows it"
		if f.option != "" {
			return warren.Errorf(warren.ErrUnsupported, "the kernel lacks %s (%w); boot one that is built with %s"+filtered,
				f.name, err, f.option)
		}
		return warren.Errorf(warren.ErrUnsupported, "the kernel lacks %s (%w), which Linux has from %s; %s"+filtered,
			f.name, err, f.since, upgradeAdvice)
	}
	return nil
}

// probeCloneIntoCgroup starts no process, because its exit signal is invalid. A kernel
// that doesn't know the cgroup field says E2BIG before it looks at the signal.
func probeCloneIntoCgroup() error {
	// Under cgroup v1 the jail moves a process after starting it.
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	// This is struct clone_args.
	args := struct {
		_          [4]uint64
		exitSignal uint64
		_          [5]uint64
		cgroup     uint64
	}{exitSignal: math.MaxUint64, cgroup: 1}
	_, _, errno := unix.Syscall(unix.SYS_CLONE3, uintptr(unsafe.Pointer(&args)), unsafe.Sizeof(args), 0)
	if errno != unix.EINVAL {
		return errno
	}
	return nil
}

// probeWaitForPidfd waits for this process, which a kernel that understands says is no child.
func probeWaitForPidfd() error {
	pidfd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(pidfd)
	err = unix.Waitid(unix.P_PIDFD, pidfd, nil, unix.WEXITED|unix.WNOHANG, nil)
	if errors.Is(err, unix.ECHILD) {
		return nil
	}
	return err
}

// probeSeccomp installs nothing. Only a kernel that has filters gets as far as reading the null pointer.
func probeSeccomp() error {
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, 0)
	if errno != unix.EFAULT {
		return errno
	}
	return nil
}

func probeReadProcess() error {
	_, err := unix.ProcessVMReadv(os.Getpid(), nil, nil, 0)
	return err
}

func probeFile(path string) func() error {
	return func() error {
		_, err := os.Lstat(path)
		return err
	}
}
