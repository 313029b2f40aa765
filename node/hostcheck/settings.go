package hostcheck

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Ptrace checks that the node may read a hypervisor's memory, as every capture does.
func Ptrace() error { return checkPtrace(os.DirFS("/")) }

func checkPtrace(root fs.FS) error {
	if setting(root, "proc/sys/kernel/yama/ptrace_scope") != "3" {
		return nil
	}
	return errors.New("kernel.yama.ptrace_scope is 3, so not even root can read a sandbox's memory to fork, pause or snapshot it; " +
		"set it to 2 in /etc/sysctl.d, and reboot")
}

// Overcommit checks that machines may map more memory than they use.
func Overcommit() error { return checkOvercommit(os.DirFS("/")) }

func checkOvercommit(root fs.FS) error {
	if setting(root, "proc/sys/vm/overcommit_memory") != "2" {
		return nil
	}
	return errors.New("vm.overcommit_memory is 2, so each sandbox reserves all of its memory, and creates fail while most is free; " +
		"run `sudo sysctl vm.overcommit_memory=0`")
}

// QuickStarts checks that making a machine doesn't wait for all of the host's processors.
//
// KVM before Linux 6.13 starts a kernel thread for each machine, and moves it into the machine's cgroup.
// Unless cgroups are mounted with favordynmods, such a move waits for an RCU grace period.
func QuickStarts() error { return checkQuickStarts(os.DirFS("/")) }

func checkQuickStarts(root fs.FS) error {
	if setting(root, "sys/module/kvm/parameters/nx_huge_pages") == "never" {
		return nil
	}
	if strings.Contains(setting(root, "proc/mounts"), "favordynmods") {
		return nil
	}
	// Some older kernels have been given the newer way, so the version doesn't tell.
	symbols, _ := fs.ReadFile(root, "proc/kallsyms")
	if !bytes.Contains(symbols, []byte(" kvm_vm_create_worker_thread")) {
		return nil
	}
	return errors.New("this kernel's KVM adds milliseconds to every create, fork and resume while it moves a thread between cgroups; " +
		"on cgroup v2, run `sudo mount -o remount,favordynmods /sys/fs/cgroup` after each boot")
}

// Executable checks that programs in dir can be run. A dir that doesn't exist passes.
func Executable(dir string) error {
	var filesystem unix.Statfs_t
	err := unix.Statfs(dir, &filesystem)
	if err == nil && filesystem.Flags&unix.ST_NOEXEC != 0 {
		return fmt.Errorf("%s is mounted noexec, so the hypervisor in it can't be run; "+
			"mount it with exec, or choose another --assets-dir", dir)
	}
	return nil
}

// setting returns a kernel setting, or "" for one that this kernel doesn't have.
func setting(root fs.FS, path string) string {
	value, _ := fs.ReadFile(root, path)
	return strings.TrimSpace(string(value))
}
