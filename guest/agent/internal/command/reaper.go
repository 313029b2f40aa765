package command

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// usualSlack is the kernel's own, in nanoseconds.
const usualSlack = 50_000

// reaper waits for every child: commands, and the orphans that PID 1 inherits.
type reaper struct {
	// mu keeps a child from being reaped before its pid is known.
	mu      sync.Mutex
	waiting map[int]chan<- syscall.WaitStatus
}

// theReaper is shared, because two would take each other's children.
var theReaper = sync.OnceValue(func() *reaper {
	r := &reaper{waiting: map[int]chan<- syscall.WaitStatus{}}
	died := make(chan os.Signal, 1)
	signal.Notify(died, syscall.SIGCHLD)
	go func() {
		for range died {
			r.reap()
		}
	}()
	return r
})

func (r *reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
		if err == syscall.EINTR {
			continue
		}
		if pid <= 0 {
			return
		}
		if exit := r.waiting[pid]; exit != nil && !status.Stopped() {
			delete(r.waiting, pid)
			exit <- status
		}
	}
}

func (r *reaper) start(path string, argv []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A process inherits the slack of this thread's timers, and the agent's threads may have much.
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, usualSlack, 0, 0, 0)
	pid, err := syscall.ForkExec(path, argv, attr)
	runtime.UnlockOSThread()
	if err != nil {
		return 0, nil, err
	}
	exit := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = exit
	return pid, exit, nil
}

// Spawn starts a program that is no command, and returns where its exit will come. Package
// os/exec can't be used for that, because the reaper would take the exit first.
func Spawn(argv []string, attr *syscall.ProcAttr) (pid int, exit <-chan syscall.WaitStatus, _ error) {
	return theReaper().start(argv[0], argv, attr)
}
