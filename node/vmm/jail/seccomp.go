package jail

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// denied is what no hypervisor needs. It is the floor for every thread: each
// hypervisor adds its own, much tighter, filters once it runs.
var denied = []uint32{
	unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PIDFD_GETFD, unix.SYS_KCMP,
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_CHROOT, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT,
	unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR,
	unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_NAME_TO_HANDLE_AT,
	unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD, unix.SYS_FANOTIFY_INIT,
	unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY,
	unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD,
	// What goes through io_uring passes no filter, and all hypervisors share the host's few AIO slots.
	unix.SYS_IO_URING_SETUP, unix.SYS_IO_SETUP,
	unix.SYS_REBOOT, unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_ACCT, unix.SYS_QUOTACTL, unix.SYS_SYSLOG,
}

// applySeccomp makes the denied calls, and every call of another ABI, fail on
// the calling thread. See [Spec.SkipHoles] for the argument.
func applySeccomp(skipHoles Descriptors) error {
	const (
		load    = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		ifEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		ifAbove = unix.BPF_JMP | unix.BPF_JGE | unix.BPF_K
		ret     = unix.BPF_RET | unix.BPF_K

		numberOffset, archOffset = 0, 4 // in struct seccomp_data
		fdOffset, modeOffset     = 16, 24
		// holeChecks is the length of the part of the filter that is about fallocate.
		holeChecks   = 7
		firstX32Call = 0x4000_0000
	)
	n := uint8(len(denied)) + holeChecks
	filter := []unix.SockFilter{
		{Code: load, K: archOffset},
		{Code: ifEqual, K: unix.AUDIT_ARCH_X86_64, Jf: n + 3},
		{Code: load, K: numberOffset},
		{Code: ifAbove, K: firstX32Call, Jt: n + 1},
	}
	for i, call := range denied {
		filter = append(filter, unix.SockFilter{Code: ifEqual, K: call, Jt: n - uint8(i)})
	}
	filter = append(filter,
		unix.SockFilter{Code: ifEqual, K: unix.SYS_FALLOCATE, Jf: 6},
		unix.SockFilter{Code: load, K: modeOffset},
		unix.SockFilter{Code: ifEqual, K: unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE, Jf: 4},
		unix.SockFilter{Code: load, K: fdOffset},
		unix.SockFilter{Code: ifAbove, K: skipHoles.From, Jf: 2},
		unix.SockFilter{Code: ifAbove, K: skipHoles.To, Jt: 1},
		// With an error number of zero, the call isn't made, and succeeds.
		unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ERRNO},
		unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ALLOW},
		unix.SockFilter{Code: ret, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
	)
	filter = append(allocationFilter(), filter...)
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program)))
	runtime.KeepAlive(filter)
	if errno != 0 {
		return errno
	}
	return nil
}
