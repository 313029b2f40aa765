package jail

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/osthread"
)

const (
	// syscallStop is the signal with which PTRACE_O_TRACESYSGOOD reports a system call's entry or exit.
	syscallStop = unix.SIGTRAP | 0x80
	// syscallBytes is the length of the instruction that makes a system call.
	syscallBytes = 2
)

// MakeReadOnly takes away the process's write access to a range of its memory.
//
// Linux lets only a process itself do that, so this traces the thread with the given name, and has
// it call mprotect before its next system call. The thread's seccomp filters must allow that, and
// it must bear an interrupted call. After an error the process may have been killed.
func (p *Process) MakeReadOnly(ctx context.Context, thread string, address, length uint64) error {
	tid, err := p.findThread(thread)
	if err != nil {
		return err
	}
	// Nothing else ends a wait for a thread that makes no call.
	stop := context.AfterFunc(ctx, func() { p.Signal(unix.SIGKILL) })
	// Only the thread that attached can trace, and its end lets go of the tracee on every path.
	err = osthread.Disposable(func() error {
		t, err := p.trace(tid)
		if err != nil {
			return fmt.Errorf("trace its thread %q: %w", thread, err)
		}
		return t.mprotect(address, length, unix.PROT_READ)
	})
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

// findThread never returns the main thread, whose status is for [Process.reap] to collect.
func (p *Process) findThread(name string) (tid int, err error) {
	dir := fmt.Sprintf("/proc/%d/task/", p.PID)
	list, err := os.Open(dir)
	if err != nil {
		return 0, err
	}
	defer list.Close()
	// A new thread has its creator's name for a moment, so this keeps the kernel's order, which is oldest first.
	threads, err := list.Readdirnames(0)
	if err != nil {
		return 0, err
	}
	for _, thread := range threads {
		id, err := strconv.Atoi(thread)
		if err != nil || id == p.PID {
			continue
		}
		comm, err := os.ReadFile(dir + thread + "/comm")
		if err == nil && string(comm) == name+"\n" {
			return id, nil
		}
	}
	return 0, fmt.Errorf("it has no thread named %q", name)
}

// tracee is the id of a thread that the calling thread traces.
type tracee int

// trace attaches to a thread, and interrupts it.
func (p *Process) trace(tid int) (tracee, error) {
	if err := unix.PtraceSeize(tid); err != nil {
		return 0, err
	}
	// A traced thread keeps its id, so this rules out a later holder of it.
	_, err := os.Stat(fmt.Sprintf("/proc/%d/task/%d", p.PID, tid))
	if err != nil || !p.Alive() {
		return 0, ErrGone
	}
	if err := unix.PtraceInterrupt(tid); err != nil {
		return 0, err
	}
	return tracee(tid), nil
}

// mprotect makes that call in place of the thread's next, has it then make its own, and detaches.
func (t tracee) mprotect(address, length, protection uint64) error {
	if err := t.awaitSyscallStop(); err != nil {
		return err
	}
	var own unix.PtraceRegs
	if err := unix.PtraceGetRegs(int(t), &own); err != nil {
		return err
	}
	call := own
	call.Orig_rax = unix.SYS_MPROTECT
	call.Rdi, call.Rsi, call.Rdx = address, length, protection
	if err := unix.PtraceSetRegs(int(t), &call); err != nil {
		return err
	}
	if err := unix.PtraceSyscall(int(t), 0); err != nil {
		return err
	}
	if err := t.awaitSyscallStop(); err != nil {
		return err
	}
	if err := unix.PtraceGetRegs(int(t), &call); err != nil {
		return err
	}

	own.Rax = own.Orig_rax
	own.Rip -= syscallBytes
	if err := unix.PtraceSetRegs(int(t), &own); err != nil {
		return err
	}
	if err := unix.PtraceDetach(int(t)); err != nil {
		return err
	}
	switch result := int64(call.Rax); {
	case result < 0:
		return fmt.Errorf("mprotect: %w", unix.Errno(-result))
	case result > 0:
		// A call that a filter traps returns its own number.
		return errors.New("its seccomp filter forbids mprotect")
	}
	return nil
}

// awaitSyscallStop lets the thread run until it enters or leaves a system call. It gets the signals that come meanwhile.
func (t tracee) awaitSyscallStop() error {
	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(int(t), &status, unix.WALL, nil)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case !status.Stopped():
			return ErrGone
		case status.StopSignal() == syscallStop:
			return nil
		}
		// The process dies with its tracer, and so never runs on with registers that aren't its own.
		if err := unix.PtraceSetOptions(int(t), unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_EXITKILL); err != nil {
			return err
		}
		signal := status.StopSignal()
		// This is the tracer's own interrupt, or a stop of the whole process, which holds again after the detach.
		if status>>16 == unix.PTRACE_EVENT_STOP {
			signal = 0
		}
		if err := unix.PtraceSyscall(int(t), int(signal)); err != nil {
			return err
		}
	}
}
