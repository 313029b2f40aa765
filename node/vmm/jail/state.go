package jail

import (
	"bytes"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Signal sends the process a signal, unless it has ended or been released.
func (p *Process) Signal(signal unix.Signal) {
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), signal, nil, 0) })
}

// Stopped reports whether a signal has stopped the process.
func (p *Process) Stopped() bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID))
	if err != nil {
		return false
	}
	// The state follows the name, which may hold anything.
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	return bytes.HasPrefix(afterName, []byte(" T"))
}

// WrittenBy returns the bytes that a process has written to files on disks, or zero if that isn't known.
func WrittenBy(pid int) int64 {
	written, _ := counter(fmt.Sprintf("/proc/%d", pid), "io", "write_bytes:")
	return written
}

// LimitFiles keeps the process from writing past that offset in any file.
func (p *Process) LimitFiles(size int64) error {
	limit := unix.Rlimit{Cur: uint64(size), Max: uint64(size)}
	return unix.Prlimit(p.PID, unix.RLIMIT_FSIZE, &limit, nil)
}
