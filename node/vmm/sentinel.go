package vmm

import (
	"context"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/node/ownfs"
	"github.com/warren-sandbox/warren/node/vmm/diskguard"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// Machines outlive their node, so something must guard the disk while that is down. The
// sentinel is a second process of the same program. It sleeps until its node has gone,
// guards the machines that were left, and ends with the last of them or at the next node's start.
const sentinelName = "warren-disk-guard"

// sentinelLock is an empty file that a sentinel keeps locked, which tells the next node its pid.
// Closing any descriptor of a file drops its process's lock, so it can be no file with another use.
const sentinelLock = "disk-guard.lock"

// sentinelOrders is a sentinel's one argument, as JSON.
type sentinelOrders struct {
	Floor  Floor
	Traits Traits
}

// sentinel is the node's handle on that process.
type sentinel struct {
	// lifeline is its standard input. It takes over when that is closed.
	lifeline io.Closer
	ended    chan struct{}
}

func startSentinel(orders sentinelOrders) (*sentinel, error) {
	argument, err := json.Marshal(orders)
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{sentinelName, string(argument)},
		Dir: "/", Env: []string{"GOMAXPROCS=1"}, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s := &sentinel{lifeline: lifeline, ended: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(s.ended)
	}()
	return s, nil
}

// keepSentinel replaces a sentinel that ends, and hands over to the last when the host closes.
func (h *Host) keepSentinel(s *sentinel, orders sentinelOrders) {
	for {
		select {
		case <-h.open.Done():
			h.guard.Close()
			_ = s.lifeline.Close()
			return
		case <-s.ended:
		}
		if Sleep(h.open, 5*time.Second) != nil {
			continue
		}
		next, err := startSentinel(orders)
		if err != nil {
			h.Log.Warn("start the process that guards the disk while the node is down", "error", err)
			continue
		}
		s = next
	}
}

// relieveSentinels ends those of earlier runs.
func relieveSentinels(dir string) {
	f, err := os.Open(filepath.Join(dir, sentinelLock))
	if err != nil {
		return
	}
	defer f.Close()
	holder := func() int {
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		if unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
			return 0
		}
		return int(lock.Pid)
	}
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		pid := holder()
		if pid <= 0 {
			return
		}
		process, err := os.FindProcess(pid)
		if err != nil {
			return
		}
		// With the process open first, a match can't be a later holder of the pid.
		if holder() == pid {
			_ = process.Kill()
		}
		_ = process.Release()
	}
}

// ServeSentinel returns at once, unless this process is a sentinel. Then it never does.
func ServeSentinel() {
	if len(os.Args) != 2 || os.Args[0] != sentinelName {
		return
	}
	var orders sentinelOrders
	if json.Unmarshal([]byte(os.Args[1]), &orders) != nil {
		os.Exit(1)
	}
	lock, err := unix.Open(filepath.Join(orders.Floor.Dir, sentinelLock), unix.O_RDONLY|unix.O_CREAT, 0o600)
	if err != nil {
		os.Exit(1)
	}
	if unix.FcntlFlock(uintptr(lock), unix.F_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}) != nil {
		os.Exit(1)
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	guardLeftMachines(orders)
	os.Exit(0)
}

// guardLeftMachines returns once they have all ended.
func guardLeftMachines(orders sentinelOrders) {
	guard := diskguard.Start(orders.Floor.Dir, orders.Floor.Bytes)
	defer guard.Close()
	// The process ends when this returns.
	if space, err := ownfs.OpenSpace(orders.Floor.Dir); err == nil {
		go space.Follow(context.Background())
	}
	var processes []*jail.Process
	dirs, _ := fs.Glob(os.DirFS(orders.Floor.Dir), orders.Floor.Machines)
	for _, dir := range dirs {
		dir = filepath.Join(orders.Floor.Dir, dir)
		process := processOf(dir)
		if process != nil {
			guard.Add(guarded(orders.Traits, process, dir))
			processes = append(processes, process)
		}
	}
	for _, process := range processes {
		<-process.Done()
	}
}

// processOf returns nil unless a machine runs in dir.
func processOf(dir string) *jail.Process {
	data, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err != nil {
		return nil
	}
	var r record
	if json.Unmarshal(data, &r) != nil || r.Process == nil {
		return nil
	}
	process, _ := jail.Find(*r.Process)
	return process
}
