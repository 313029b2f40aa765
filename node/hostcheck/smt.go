package hostcheck

import (
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Cores says whether two machines could run on the threads of one core at once.
type Cores struct {
	// SMT is whether any core is running more than one thread.
	SMT bool
	// Schedulable is whether the kernel has core scheduling, which keeps a core to one machine at a time.
	Schedulable bool
}

// CoreScheduling reports on this host's cores. Nothing that it finds keeps a node from starting.
func CoreScheduling() Cores {
	// A kernel that is built without SMT has no such file.
	active, _ := os.ReadFile("/sys/devices/system/cpu/smt/active")
	var cookie uint64
	_, _, errno := unix.Syscall6(unix.SYS_PRCTL, unix.PR_SCHED_CORE, unix.PR_SCHED_CORE_GET, 0, unix.PR_SCHED_CORE_SCOPE_THREAD,
		uintptr(unsafe.Pointer(&cookie)), 0)
	return Cores{
		SMT: strings.TrimSpace(string(active)) == "1",
		// ENODEV means that the kernel has it, and no core with two threads to use it on.
		Schedulable: errno == 0 || errno == unix.ENODEV,
	}
}

// Exposed reports whether machines share cores whatever the node asks for.
func (c Cores) Exposed() bool { return c.SMT && !c.Schedulable }

// String says for a person what the host can do.
func (c Cores) String() string {
	switch {
	case c.Exposed():
		return "SMT is on and the kernel has no core scheduling, so two sandboxes can share a core and its side channels; " +
			"boot with nosmt, or boot a kernel that is built with CONFIG_SCHED_CORE"
	case c.SMT:
		return "SMT is on, and the kernel can keep each core to one sandbox at a time"
	}
	return "SMT is off, so no two sandboxes run on one core at once"
}
