package jail

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrGone means that a process has ended.
var ErrGone = errors.New("the process has ended")

// Identity names one process for all time, although pids are reused.
type Identity struct {
	PID       int    `json:"pid"`
	StartTime string `json:"start_time"`
	BootID    string `json:"boot_id"`
}

// Process is a jailed process, whether this program or an earlier run started it.
type Process struct {
	Identity
	pidfd *os.File
	done  chan struct{}
	// status is how it ended, if it is our child. Closing done publishes it.
	status *unix.WaitStatus
}

// Find returns the process with that identity, or [ErrGone].
func Find(id Identity) (*Process, error) {
	pidfd, err := unix.PidfdOpen(id.PID, 0)
	// Other errors say that the pid now belongs to a thread.
	if errors.Is(err, unix.ESRCH) || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil, ErrGone
	}
	if err != nil {
		return nil, fmt.Errorf("open process %d: %w", id.PID, err)
	}
	// With the pidfd open first, a match can't be a later holder of the pid.
	if now, err := identify(id.PID); err != nil || now != id {
		_ = unix.Close(pidfd)
		if err == nil || errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) {
			err = ErrGone
		}
		return nil, err
	}
	return watch(id.PID, pidfd)
}

// FindIn returns the process that works in dir as uid, or [ErrGone]. It is for
// a process that was started but never recorded.
func FindIn(dir string, uid int) (*Process, error) {
	want, err := os.Stat(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil, ErrGone
	}
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if info, err := entry.Info(); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != uid {
			continue
		}
		id, idErr := identify(pid)
		if cwd, err := os.Stat(fmt.Sprintf("/proc/%d/cwd", pid)); idErr == nil && err == nil && os.SameFile(cwd, want) {
			return Find(id)
		}
	}
	return nil, ErrGone
}

func identify(pid int) (Identity, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return Identity{}, err
	}
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return Identity{}, err
	}
	// The start time is the 20th field after the name, which may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 20 {
		return Identity{}, fmt.Errorf("/proc/%d/stat is too short", pid)
	}
	return Identity{PID: pid, StartTime: fields[19], BootID: strings.TrimSpace(string(bootID))}, nil
}

// watch takes over pidfd. Waiting on it costs no thread and no polling.
func watch(pid, pidfd int) (*Process, error) {
	id, err := identify(pid)
	if err == nil {
		err = unix.SetNonblock(pidfd, true)
	}
	if err != nil {
		_ = unix.PidfdSendSignal(pidfd, unix.SIGKILL, nil, 0)
		_ = unix.Waitid(unix.P_PIDFD, pidfd, nil, unix.WEXITED, nil)
		return nil, errors.Join(err, unix.Close(pidfd))
	}
	p := &Process{Identity: id, pidfd: os.NewFile(uintptr(pidfd), "pidfd"), done: make(chan struct{})}
	raw, err := p.pidfd.SyscallConn()
	if err != nil {
		return nil, err
	}
	go func() {
		// Release ends this with an error.
		if raw.Read(p.reap) == nil {
			close(p.done)
		}
	}()
	return p, nil
}

// reap reports whether the process has ended, and collects it if it is our child.
func (p *Process) reap(pidfd uintptr) bool {
	fds := []unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}
	n, err := unix.Poll(fds, 0)
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Poll(fds, 0)
	}
	if n <= 0 {
		return false
	}
	// Only while it is our own zombie is its pid safe to wait on.
	if unix.Waitid(unix.P_PIDFD, int(pidfd), nil, unix.WEXITED|unix.WNOWAIT|unix.WNOHANG, nil) == nil {
		var status unix.WaitStatus
		if _, err := unix.Wait4(p.PID, &status, 0, nil); err == nil {
			p.status = &status
		}
	}
	return true
}

// Alive reports whether the process has yet to end, which Done says a moment late.
func (p *Process) Alive() (alive bool) {
	raw, err := p.pidfd.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { alive = unix.PidfdSendSignal(int(fd), 0, nil, 0) == nil })
	}
	return alive
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Ending says how the process ended. Call it after [Process.Done].
func (p *Process) Ending() string {
	switch {
	case p.status == nil:
		return "ended"
	case p.status.Signaled():
		return "was ended by " + unix.SignalName(p.status.Signal())
	default:
		return fmt.Sprintf("exited with status %d", p.status.ExitStatus())
	}
}

// Kill ends the process and waits for that.
func (p *Process) Kill(ctx context.Context) error {
	raw, err := p.pidfd.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) })
	}
	if err != nil {
		return fmt.Errorf("kill process %d: %w", p.PID, err)
	}
	select {
	case <-p.done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for process %d to end: %w", p.PID, context.Cause(ctx))
	}
}

// Release stops watching the process and leaves it as it is.
func (p *Process) Release() { _ = p.pidfd.Close() }
