// Package jail starts a hypervisor with nothing but what its one machine needs,
// and finds it again after the node restarts.
//
// A jailed process has its own user, root directory, and mount, PID, IPC and
// network namespaces. Landlock and a seccomp filter are applied before it is
// executed, so they hold for every thread that it ever starts.
//
// It is implementation, and no part of Warren's Go API.
package jail

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/osthread"
	"github.com/warren-sandbox/warren/node/network"
)

// maxDescriptors has room for one for each vCPU, and for Cloud Hypervisor's 1023 connections to its
// guest. The limit that a process inherits is 1024 from a shell, and over a million from the service.
const maxDescriptors = 4096

// Spec says what to run and what it may reach.
type Spec struct {
	// Path is the program, and Args are its arguments without its name.
	Path string
	Args []string
	// Dir is the working directory, and the only place that it can write.
	Dir string
	// Mountpoint is an empty directory. The host never sees anything mounted on it.
	Mountpoint string
	// UID is its user and its group.
	UID int
	// KVM gives it /dev/kvm.
	KVM bool
	// Lenient starts it even on a kernel that is too old for Landlock, or has it turned off.
	Lenient bool
	// SkipHoles are those in which the punching of a hole succeeds, and does nothing.
	SkipHoles Descriptors
	Network   *network.Namespace
	Cgroup    Cgroup
	// Output takes its stdout and stderr.
	Output *os.File
}

// Descriptors are the file descriptors from From up to, and without, To.
type Descriptors struct{ From, To uint32 }

// Start runs a process in a new jail. The process outlives the caller.
func Start(spec Spec) (*Process, error) {
	// Go keeps its own descriptors from a child, but not those that this program was started with.
	err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	if err != nil && !spec.Lenient {
		return nil, fmt.Errorf("keep inherited descriptors out of the jail: %w", err)
	}
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	pidfd := -1
	attr := &syscall.ProcAttr{
		Env:   []string{},
		Files: []uintptr{null.Fd(), spec.Output.Fd(), spec.Output.Fd()},
		Sys: &syscall.SysProcAttr{
			Credential: &syscall.Credential{Uid: uint32(spec.UID), Gid: uint32(spec.UID)},
			// As PID 1 of its own namespace, it takes any children with it when it ends.
			Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWIPC,
			Setsid:     true,
			PidFD:      &pidfd,
		},
	}
	if spec.Cgroup.Unified != "" {
		dir, err := os.Open(spec.Cgroup.Unified)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(dir.Fd())
	}

	// The child inherits all of this from the thread that forks it, which
	// spares a launcher program and its exec.
	var pid int
	err = osthread.Disposable(func() error {
		if err := spec.Network.Enter(); err != nil {
			return err
		}
		root, err := enterRoot(spec)
		if err != nil {
			return fmt.Errorf("make its root directory: %w", err)
		}
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return fmt.Errorf("set no_new_privs: %w", err)
		}
		if err := applyLandlock(root, spec.Lenient); err != nil {
			return err
		}
		if err := applySeccomp(spec.SkipHoles); err != nil {
			return fmt.Errorf("apply seccomp: %w", err)
		}
		pid, err = syscall.ForkExec(root.program, append([]string{root.program}, spec.Args...), attr)
		return err
	})
	runtime.KeepAlive(spec.Output)
	if errors.Is(err, unix.ENOSPC) {
		// Nothing here writes to a disk, and passed on, that error would be taken for a full one.
		return nil, fmt.Errorf("jail %s: the host allows no more namespaces or mounts; raise the sysctls "+
			"user.max_mnt_namespaces, user.max_pid_namespaces, user.max_ipc_namespaces and fs.mount-max", spec.Path)
	}
	if err != nil {
		return nil, fmt.Errorf("jail %s: %w", spec.Path, err)
	}
	return watch(pid, pidfd)
}

// Confine applies the limits that only a running process can be given. Call it
// before the process runs any guest code.
func (p *Process) Confine(cgroup Cgroup) error {
	if err := cgroup.addLegacy(p.PID); err != nil {
		return err
	}
	err := unix.Prlimit(p.PID, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: maxDescriptors, Max: maxDescriptors}, nil)
	// It takes CAP_SYS_RESOURCE, which a container may lack. The process then keeps the limit that it inherited.
	if err != nil && !errors.Is(err, unix.EPERM) {
		return fmt.Errorf("limit its descriptors: %w", err)
	}
	// When the host runs out of memory, a machine goes before the node does.
	return os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", p.PID), []byte("500"), 0)
}
