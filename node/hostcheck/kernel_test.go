package hostcheck

import (
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/osthread"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// whereCallFails runs f on a thread for which the kernel answers one system call with errno, as an older one would.
func whereCallFails(t *testing.T, call uint32, errno unix.Errno, f func()) {
	t.Helper()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	testenv.Must(t, osthread.Disposable(func() error {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
		_, _, failure := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program)))
		if failure != 0 {
			return failure
		}
		f()
		return nil
	}))
}

func TestAKernelIsRefusedForEachCallThatItLacks(t *testing.T) {
	testenv.Must(t, Kernel())
	refused := func(call uint32, errno unix.Errno, says ...string) {
		t.Helper()
		var err error
		whereCallFails(t, call, errno, func() { err = Kernel() })
		testenv.Fails(t, err, warren.ErrUnsupported, says...)
	}
	refused(unix.SYS_PIDFD_OPEN, unix.ENOSYS, "pidfd_open", "Linux 5.16 or later")
	refused(unix.SYS_WAITID, unix.EINVAL, "P_PIDFD", "from 5.4")
	refused(unix.SYS_SECCOMP, unix.EINVAL, "CONFIG_SECCOMP_FILTER")
	refused(unix.SYS_PROCESS_VM_READV, unix.ENOSYS, "process_vm_readv", "CONFIG_CROSS_MEMORY_ATTACH")
	if _, err := os.Stat("/sys/fs/cgroup/cgroup.controllers"); err == nil {
		refused(unix.SYS_CLONE3, unix.E2BIG, "CLONE_INTO_CGROUP", "from 5.7")
	}
}

func TestCoreSchedulingGoesByTheKernelsAnswer(t *testing.T) {
	for errno, want := range map[unix.Errno]bool{0: true, unix.ENODEV: true, unix.EINVAL: false} {
		var cores Cores
		whereCallFails(t, unix.SYS_PRCTL, errno, func() { cores = CoreScheduling() })
		testenv.Equal(t, "core scheduling, given "+errno.Error(), cores.Schedulable, want)
	}
}

func TestOnlySMTWithoutCoreSchedulingIsExposed(t *testing.T) {
	for cores, says := range map[Cores]string{
		{}:                             "SMT is off",
		{Schedulable: true}:            "SMT is off",
		{SMT: true, Schedulable: true}: "one sandbox at a time",
		{SMT: true}:                    "nosmt",
	} {
		testenv.Contains(t, cores.String(), says)
		testenv.Equal(t, "exposed", cores.Exposed(), says == "nosmt")
	}
}
