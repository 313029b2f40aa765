package jail

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/osthread"
)

const (
	// syscallStop is the signal with which PTRACE_O_TRACESYSGOOD reports a system call's entry or exit.
	syscallStop = unix.SIGTRAP | 0x80
	// syscallBytes is the length of the instruction that makes a system call.
	syscallBytes = 2
	// redZone is the part of a stack, below its pointer, that a function may be using.
	redZone = 128
)

// ErrUntraced means that no thread could be borrowed, so the process is as it was.
var ErrUntraced = errors.New("it can't be traced")

// Loan says which thread of a process to borrow.
type Loan struct {
	// Thread is its name. Its seccomp filters must allow what it is to call, and it must bear an interrupted call.
	Thread string
	// Survives keeps the process running if this program is killed during the loan, which takes
	// longer to arrange. Otherwise the process is killed too.
	Survives bool
}

// Thread is a thread of another process that makes system calls for this one.
type Thread struct {
	tid     int
	options int
	// own and signals are its registers and its signal mask, as it entered a call of its own.
	own     unix.PtraceRegs
	signals uint64
	// ip is where it goes after each call, to enter the next. stack is below all that it has been given.
	ip, sp, stack uint64
}

// Borrow has a thread of the process make system calls for use, since Linux lets only a process itself change its
// mappings. The thread is traced, and held as it enters a call of its own. If ctx ends meanwhile, the process is killed.
func (p *Process) Borrow(ctx context.Context, loan Loan, use func(*Thread) error) error {
	tid, err := p.findThread(loan.Thread)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUntraced, err)
	}
	t := &Thread{tid: tid, options: unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_EXITKILL}
	if loan.Survives {
		t.options = unix.PTRACE_O_TRACESYSGOOD
		if t.ip, err = findSigreturn(p.PID); err != nil {
			return fmt.Errorf("%w: %w", ErrUntraced, err)
		}
	}
	// Nothing else ends a wait for a thread that makes no call.
	stop := context.AfterFunc(ctx, func() { p.Signal(unix.SIGKILL) })
	// Only the thread that attached can trace, and its end lets go of the tracee on every path.
	err = osthread.Disposable(func() error {
		if err := t.attach(p); err != nil {
			return fmt.Errorf("%w: its thread %q: %w", ErrUntraced, loan.Thread, err)
		}
		if err := t.prepare(loan.Survives); err != nil {
			return err
		}
		useErr := use(t)
		return errors.Join(useErr, t.giveBack())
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

// attach returns once the thread is about to make a system call.
func (t *Thread) attach(p *Process) error {
	if err := unix.PtraceSeize(t.tid); err != nil {
		return err
	}
	// A traced thread keeps its id, so this rules out a later holder of it.
	_, err := os.Stat(fmt.Sprintf("/proc/%d/task/%d", p.PID, t.tid))
	if err != nil || !p.Alive() {
		return ErrGone
	}
	if err := unix.PtraceInterrupt(t.tid); err != nil {
		return err
	}
	if err := t.awaitSyscallStop(); err != nil {
		return err
	}
	if err := unix.PtraceGetRegs(t.tid, &t.own); err != nil {
		return err
	}
	return t.signalMask(unix.PTRACE_GETSIGMASK, &t.signals)
}

// prepare decides where the thread goes after each call, and keeps signal handlers from running on it.
func (t *Thread) prepare(survives bool) (err error) {
	t.stack = t.own.Rsp - redZone
	if survives {
		if t.sp, err = t.Push(signalFrame(t.own, t.signals)); err != nil {
			return err
		}
		// From here on, the thread restores itself if it is let go.
		if err := unix.PtraceSetRegs(t.tid, t.registersFor(unix.SYS_RT_SIGRETURN)); err != nil {
			return err
		}
	} else {
		t.ip, t.sp = t.own.Rip-syscallBytes, t.own.Rsp
	}
	all := ^uint64(0)
	return t.signalMask(unix.PTRACE_SETSIGMASK, &all)
}

// giveBack lets the thread make its own call.
func (t *Thread) giveBack() error {
	if err := t.signalMask(unix.PTRACE_SETSIGMASK, &t.signals); err != nil {
		return err
	}
	if err := unix.PtraceSetRegs(t.tid, &t.own); err != nil {
		return err
	}
	return unix.PtraceDetach(t.tid)
}

func (t *Thread) signalMask(request uintptr, mask *uint64) error {
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, request, uintptr(t.tid), unsafe.Sizeof(*mask), uintptr(unsafe.Pointer(mask)), 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// StackPointer is below all of its stack that is in use.
func (t *Thread) StackPointer() uint64 { return t.stack }

// Push puts a few bytes on the thread's stack, and returns their address.
func (t *Thread) Push(data []byte) (address uint64, err error) {
	t.stack = (t.stack - uint64(len(data))) &^ 15
	_, err = unix.PtracePokeData(t.tid, uintptr(t.stack), data)
	return t.stack, err
}

// Call makes a system call with up to six arguments. If that fails, the error is its [unix.Errno].
func (t *Thread) Call(number uint64, arguments ...uint64) (result uint64, _ error) {
	registers := t.registersFor(number, arguments...)
	if err := unix.PtraceSetRegs(t.tid, registers); err != nil {
		return 0, fmt.Errorf("set a thread's registers: %w", err)
	}
	// It leaves this call, and then enters the one that the next takes the place of.
	if err := t.step(); err != nil {
		return 0, err
	}
	if err := unix.PtraceGetRegs(t.tid, registers); err != nil {
		return 0, fmt.Errorf("read a thread's registers: %w", err)
	}
	if err := t.step(); err != nil {
		return 0, err
	}
	if failure := -int64(registers.Rax); failure > 0 {
		return 0, unix.Errno(failure)
	}
	return registers.Rax, nil
}

func (t *Thread) registersFor(number uint64, arguments ...uint64) *unix.PtraceRegs {
	r := t.own
	r.Orig_rax, r.Rip, r.Rsp = number, t.ip, t.sp
	places := []*uint64{&r.Rdi, &r.Rsi, &r.Rdx, &r.R10, &r.R8, &r.R9}
	for i, argument := range arguments {
		*places[i] = argument
	}
	return &r
}

// step lets the thread run until it next enters or leaves a system call.
func (t *Thread) step() error {
	if err := unix.PtraceSyscall(t.tid, 0); err != nil {
		return ErrGone
	}
	return t.awaitSyscallStop()
}

// awaitSyscallStop passes on the signals that come before that stop.
func (t *Thread) awaitSyscallStop() error {
	for {
		var status unix.WaitStatus
		_, err := unix.Wait4(t.tid, &status, unix.WALL, nil)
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
		if err := unix.PtraceSetOptions(t.tid, t.options); err != nil {
			return err
		}
		signal := status.StopSignal()
		// This is the tracer's own interrupt, or a stop of the whole process, which holds again after the detach.
		if status>>16 == unix.PTRACE_EVENT_STOP {
			signal = 0
		}
		if err := unix.PtraceSyscall(t.tid, int(signal)); err != nil {
			return err
		}
	}
}
