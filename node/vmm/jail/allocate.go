package jail

import "golang.org/x/sys/unix"

// MaxAllocation is the most disk space that a jailed process can take in one call without
// writing it. With no bound it could fill the disk at once, before anything had noticed.
const MaxAllocation = 1 << 20

// allocationFilter is the start of a seccomp filter. It refuses larger allocations, and
// passes every other call on to the instructions that follow it.
func allocationFilter() []unix.SockFilter {
	const (
		load    = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		and     = unix.BPF_ALU | unix.BPF_AND | unix.BPF_K
		ifEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		ifOver  = unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K
		ret     = unix.BPF_RET | unix.BPF_K

		// These are offsets in struct seccomp_data.
		number, secondArgument, lengthLow, lengthHigh = 0, 24, 40, 44
		// XFS's ioctls reserve space too, and every filesystem takes some of them.
		ioctlType, xfsIoctls = 0xff00, 'X' << 8
	)
	// A jump is the number of instructions to skip. Skipping the last one lets the call through.
	return []unix.SockFilter{
		{Code: load, K: number},
		{Code: ifEqual, K: unix.SYS_IOCTL, Jf: 3},
		{Code: load, K: secondArgument},
		{Code: and, K: ioctlType},
		{Code: ifEqual, K: xfsIoctls, Jt: 7, Jf: 8},

		{Code: ifEqual, K: unix.SYS_FALLOCATE, Jf: 7},
		{Code: load, K: secondArgument},
		{Code: ifEqual, K: unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE, Jt: 5},
		{Code: load, K: lengthHigh},
		{Code: ifEqual, K: 0, Jf: 2},
		{Code: load, K: lengthLow},
		{Code: ifOver, K: MaxAllocation, Jf: 1},

		{Code: ret, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EOPNOTSUPP)},
	}
}
