package worker

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// uid is just below those of hypervisors. Workers can share it, as none can see another.
	uid = 0x7000_0000 - 1
	// maxDataBytes leaves room for the copies that a step makes of the largest memory.
	maxDataBytes = 4 << 30
)

// allowed is what Go's runtime calls, and the reading and writing of the pipes that are already open.
var allowed = []uint32{
	unix.SYS_READ, unix.SYS_WRITE, unix.SYS_CLOSE, unix.SYS_EXIT, unix.SYS_EXIT_GROUP,
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE,
	unix.SYS_FUTEX, unix.SYS_SCHED_YIELD, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_GETTIME, unix.SYS_RESTART_SYSCALL, unix.SYS_GETRANDOM,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_SIGALTSTACK,
	unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_TGKILL,
	unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT, unix.SYS_EVENTFD2,
	// A build with cgo starts its threads through the C library.
	unix.SYS_SET_ROBUST_LIST, unix.SYS_RSEQ,
}

// confine takes all rights from every thread. The process already has its own namespaces.
func confine(root string) error {
	// Where memory runs out, a worker goes before any sandbox.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	for _, step := range []func() error{
		closeOthers,
		func() error {
			return unix.Setrlimit(unix.RLIMIT_DATA, &unix.Rlimit{Cur: maxDataBytes, Max: maxDataBytes})
		},
		func() error { return unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}) },
		func() error { return unix.Chroot(root) },
		func() error { return unix.Chdir("/") },
		func() error { return syscall.Setgroups(nil) },
		func() error { return syscall.Setgid(uid) },
		func() error { return syscall.Setuid(uid) },
		filterCalls,
	} {
		if err := step(); err != nil {
			return fmt.Errorf("confine the worker: %w", err)
		}
	}
	return nil
}

// closeOthers closes all but the three pipes and the runtime's poller, such as what the node itself inherited.
func closeOthers() error {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		target, err := os.Readlink("/proc/self/fd/" + entry.Name())
		if err == nil && fd > 2 && !strings.HasPrefix(target, "anon_inode:[event") {
			_ = unix.Close(fd)
		}
	}
	return err
}

func filterCalls() error {
	const (
		load    = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		ifEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		ifSet   = unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K
		ret     = unix.BPF_RET | unix.BPF_K

		numberOffset, archOffset, flagsOffset = 0, 4, 16 // in struct seccomp_data
	)
	allow := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ALLOW}
	refuse := unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}
	filter := []unix.SockFilter{
		{Code: load, K: archOffset},
		{Code: ifEqual, K: unix.AUDIT_ARCH_X86_64, Jt: 1},
		refuse,
		{Code: load, K: numberOffset},
	}
	for _, call := range allowed {
		filter = append(filter, unix.SockFilter{Code: ifEqual, K: call, Jf: 1}, allow)
	}
	// It may start threads, and no process.
	filter = append(filter, []unix.SockFilter{
		{Code: ifEqual, K: unix.SYS_CLONE, Jf: 3}, {Code: load, K: flagsOffset}, {Code: ifSet, K: unix.CLONE_THREAD, Jf: 1}, allow, refuse,
	}...)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	behind, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC,
		uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return errno
	}
	if behind != 0 {
		return fmt.Errorf("thread %d didn't take the filter", behind)
	}
	return nil
}
