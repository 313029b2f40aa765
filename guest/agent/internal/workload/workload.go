// Package workload keeps a guest's commands in cgroups, so that they can be
// frozen and so that they can't starve the agent or each other.
package workload

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	workloadName = "workload"
	// HooksName is the one cgroup at the top of the tree that is never frozen.
	HooksName = "hooks"

	// ownThreads is kept from the workload for the agent and the kernel.
	ownThreads = 256
	// commandMemory is the least that a command is counted as taking. The smallest program takes about
	// 280 KiB with its cgroup and pipes, not all of which the kernel charges to the workload.
	commandMemory = 320 << 10
	// freezeWait allows for a process that is held up in the kernel by a slow disk.
	freezeWait = 30 * time.Second
	// promptFreeze is enough when none is.
	promptFreeze = 500 * time.Millisecond
	// endWait is how long processes get between SIGTERM and SIGKILL.
	endWait = 2 * time.Second
)

// Workload is every process that commands start. Each command has a cgroup
// within it that may take most, but not all, of its processes and memory. That
// leaves room for the command that cleans up after a fork bomb.
type Workload struct {
	dir       string
	processes int
	memory    int64

	// mu is held while a process starts. One that began in a frozen cgroup
	// would never reach exec, and would hold up the agent with it.
	mu     sync.Mutex
	thawed sync.Cond
	frozen bool
	// strays are the other cgroups that are frozen with it.
	strays []string
	groups int
	// spare holds the cgroups of ended commands. Their children may live on.
	spare []string
}

// New makes the workload's cgroup under root, and lets it use that much memory.
func New(root string, memory int64) (*Workload, error) {
	threads, err := readNumber("/proc/sys/kernel/threads-max")
	if err != nil {
		return nil, err
	}
	pids, err := readNumber("/proc/sys/kernel/pid_max")
	if err != nil {
		return nil, err
	}
	w := &Workload{dir: filepath.Join(root, workloadName), processes: max(min(threads, pids)-ownThreads, 64), memory: max(memory, 16<<20)}
	w.thawed.L = &w.mu
	const controllers = "+cpu +memory +pids"
	if err := set(root, "cgroup.subtree_control", controllers); err != nil {
		return nil, err
	}
	if err := os.Mkdir(w.dir, 0o755); err != nil {
		return nil, err
	}
	if err := set(w.dir, "cgroup.subtree_control", controllers); err != nil {
		return nil, err
	}
	if err := set(w.dir, "memory.max", w.memory); err != nil {
		return nil, err
	}
	if err := set(w.dir, "pids.max", w.processes); err != nil {
		return nil, err
	}
	return w, nil
}

// MaxCommands is how many commands fit at once. With more, the guest itself would run out of memory.
func (w *Workload) MaxCommands() int { return min(int(w.memory/commandMemory), w.processes/2) }

// Enter calls start with a cgroup for a new command, once the workload is not
// frozen. The caller calls [Group.Leave] when that command has ended.
func (w *Workload) Enter(start func(*syscall.SysProcAttr) error) (Group, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.frozen {
		w.thawed.Wait()
	}
	dir, err := w.emptyGroup()
	if err != nil {
		return nil, fmt.Errorf("make a cgroup for the command: %w", err)
	}
	fd, err := syscall.Open(dir, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the command's cgroup: %w", err)
	}
	defer syscall.Close(fd)
	g := &group{load: w, dir: dir, earlierKills: memoryKills(dir)}
	if err := start(&syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: fd}); err != nil {
		w.spare = append(w.spare, dir)
		return nil, err
	}
	return g, nil
}

func (w *Workload) emptyGroup() (string, error) {
	// A few tries keep a start quick however many background processes there are.
	for range min(len(w.spare), 4) {
		dir := w.spare[0]
		w.spare = w.spare[1:]
		if event(dir, "populated 0") {
			return dir, nil
		}
		w.spare = append(w.spare, dir)
	}
	w.groups++
	dir := filepath.Join(w.dir, strconv.Itoa(w.groups))
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	return dir, limitToShare(dir, w.processes, w.memory)
}

// limitToShare lets a cgroup take most, but not all, of the workload's processes and memory.
func limitToShare(dir string, processes int, memory int64) error {
	if err := set(dir, "pids.max", processes*3/4); err != nil {
		return err
	}
	return set(dir, "memory.max", memory-min(memory/8, 32<<20))
}

// Peak returns a function that gives the most memory that the workload has held. Before Linux 5.19 that is
// unknown, and zero. It allocates nothing, or an idle guest would grow with each look.
func (w *Workload) Peak() func() int64 {
	fd, _ := syscall.Open(filepath.Join(w.dir, "memory.peak"), syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	buf := make([]byte, 20)
	return func() (peak int64) {
		n, _ := syscall.Pread(fd, buf, 0)
		for _, digit := range bytes.TrimSpace(buf[:max(n, 0)]) {
			peak = peak*10 + int64(digit-'0')
		}
		return peak
	}
}

// AwaitUse returns a function that blocks while the workload has had no process since its last return.
func (w *Workload) AwaitUse() func() {
	fd, _ := unix.Open(filepath.Join(w.dir, "cgroup.events"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	buf := make([]byte, 64)
	changes := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLPRI}}
	empty := false
	return func() {
		if empty {
			// It reports any change since the last read.
			_, _ = unix.Poll(changes, -1)
		}
		n, _ := unix.Pread(fd, buf, 0)
		empty = bytes.Contains(buf[:max(n, 0)], []byte("populated 0"))
	}
}

// End asks every process in the guest to exit, then kills those left. No command
// starts afterwards.
func (w *Workload) End() {
	w.mu.Lock()
	w.frozen = true
	w.mu.Unlock()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		_ = syscall.Kill(-1, sig)
		await(w.dir, "populated 0", endWait)
	}
}

// EndCommands is [Workload.End] for the workload's own processes. It spares those of the agent's, which serve mounts.
func (w *Workload) EndCommands() {
	w.mu.Lock()
	w.frozen = true
	w.mu.Unlock()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for _, pid := range w.Processes() {
			if pid != os.Getpid() {
				_ = syscall.Kill(pid, sig)
			}
		}
		await(w.dir, "populated 0", endWait)
	}
}

func await(dir, state string, limit time.Duration) bool {
	deadline := time.Now().Add(limit)
	for !event(dir, state) {
		if _, gone := os.Stat(dir); gone != nil {
			return true
		}
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(5 * time.Millisecond)
	}
	return true
}

func event(dir, state string) bool {
	events, _ := os.ReadFile(filepath.Join(dir, "cgroup.events"))
	return bytes.Contains(events, []byte(state))
}

func set(dir, file string, value any) error {
	return os.WriteFile(filepath.Join(dir, file), fmt.Append(nil, value), 0)
}

func readNumber(path string) (int, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}
