package jail

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A borrowed thread that loses its tracer would run on with registers that aren't its own. So each
// call returns into the code that ends a signal handler, over a signal frame that holds the thread's own.

// sigreturnCode is "mov $15, %rax; syscall", which glibc, musl and Go all have.
var sigreturnCode = []byte{0x48, 0xc7, 0xc0, unix.SYS_RT_SIGRETURN, 0, 0, 0, 0x0f, 0x05}

// maxCodeBytes bounds the search for it.
const maxCodeBytes = 64 << 20

// findSigreturn returns the address of that code in a process.
func findSigreturn(pid int) (uint64, error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	mappings, err := process.ProcMaps()
	if err != nil {
		return 0, err
	}
	memory, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return 0, err
	}
	defer memory.Close()
	left := uintptr(maxCodeBytes)
	for _, m := range mappings {
		if !m.Perms.Execute || m.Inode == 0 {
			continue
		}
		code := make([]byte, min(m.EndAddr-m.StartAddr, left))
		left -= uintptr(len(code))
		n, _ := memory.ReadAt(code, int64(m.StartAddr))
		if at := bytes.Index(code[:n], sigreturnCode); at >= 0 {
			return uint64(m.StartAddr) + uint64(at), nil
		}
	}
	return 0, errors.New("its program has no code that ends a signal handler")
}

// signalFrame returns the struct ucontext with which a thread enters its call again. The
// registers of the floating-point unit are reset, which a caller of the C library expects.
func signalFrame(r unix.PtraceRegs, signals uint64) []byte {
	// The kernel refuses these flags, and so leaves the thread's alternate stack as it is.
	const keepAlternateStack = 3
	frame, _ := binary.Append(nil, binary.LittleEndian, struct {
		Flags, Link                            uint64
		Stack, StackFlags, StackSize           uint64
		R8, R9, R10, R11, R12, R13, R14, R15   uint64
		DI, SI, BP, BX, DX, AX, CX, SP, IP, EF uint64
		CS, GS, FS, SS                         uint16
		_                                      [13]uint64
		Signals                                uint64
	}{
		StackFlags: keepAlternateStack,
		R8:         r.R8, R9: r.R9, R10: r.R10, R11: r.R11, R12: r.R12, R13: r.R13, R14: r.R14, R15: r.R15,
		DI: r.Rdi, SI: r.Rsi, BP: r.Rbp, BX: r.Rbx, DX: r.Rdx, AX: r.Orig_rax, CX: r.Rcx, SP: r.Rsp, IP: r.Rip - syscallBytes, EF: r.Eflags,
		CS: uint16(r.Cs), SS: uint16(r.Ss), Signals: signals,
	})
	return frame
}
