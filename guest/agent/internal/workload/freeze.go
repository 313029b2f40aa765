package workload

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// findStrays lists the cgroups that root has made beside the workload's, as an image's own container runtime does.
func (w *Workload) findStrays() (dirs []string) {
	root := filepath.Dir(w.dir)
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if entry.IsDir() && entry.Name() != workloadName && entry.Name() != HooksName {
			dirs = append(dirs, filepath.Join(root, entry.Name()))
		}
	}
	return dirs
}

// Processes lists the workload's, those in cgroups that commands have made included.
func (w *Workload) Processes() (pids []int) {
	for _, dir := range append(w.findStrays(), w.dir) {
		pids = append(pids, processesUnder(dir)...)
	}
	return pids
}

func processesUnder(dir string) (pids []int) {
	if event(dir, "populated 0") {
		return nil
	}
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // A cgroup that has gone has no processes.
		}
		list, _ := os.ReadFile(filepath.Join(path, "cgroup.procs"))
		for field := range strings.FieldsSeq(string(list)) {
			pid, _ := strconv.Atoi(field)
			pids = append(pids, pid)
		}
		return nil
	})
	return pids
}

// Freeze stops every process, and holds back new commands.
func (w *Workload) Freeze() error {
	dirs, err := w.startFreezing()
	if err != nil {
		return err
	}
	allFrozen := func(limit time.Duration) bool {
		return !slices.ContainsFunc(dirs, func(dir string) bool { return !await(dir, "frozen 1", limit) })
	}
	if allFrozen(promptFreeze) {
		return nil
	}
	// A process that waits for a FUSE server can freeze only once that has answered.
	putBack := letRun(filepath.Dir(w.dir), slices.DeleteFunc(w.Processes(), func(pid int) bool { return !servesFUSE(pid) }))
	allFrozen(freezeWait / 2)
	putBack()
	if !allFrozen(freezeWait / 2) {
		return fmt.Errorf("a process was still busy in the kernel after %s", freezeWait)
	}
	return nil
}

func servesFUSE(pid int) bool {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	return slices.ContainsFunc(files, func(path string) bool {
		target, _ := os.Readlink(path)
		return target == "/dev/fuse"
	})
}

// letRun moves processes to the root of the tree, which is never frozen, until putBack.
func letRun(root string, pids []int) (putBack func()) {
	homes := map[int]string{}
	for _, pid := range pids {
		home := cgroupOf(strconv.Itoa(pid))
		if err := set(root, "cgroup.procs", pid); err == nil {
			homes[pid] = home
		}
	}
	return func() {
		for pid, home := range homes {
			_ = set(filepath.Join(root, home), "cgroup.procs", pid)
		}
	}
}

// cgroupOf returns the path of a process's cgroup, from the root of the tree.
func cgroupOf(pid string) string {
	text, _ := os.ReadFile(filepath.Join("/proc", pid, "cgroup"))
	_, path, _ := strings.Cut(string(text), "0::/")
	return strings.TrimSpace(path)
}

// startFreezing returns the cgroups that are to be frozen.
func (w *Workload) startFreezing() ([]string, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.frozen {
		if err := set(w.dir, "cgroup.freeze", 1); err != nil {
			return nil, err
		}
		w.frozen = true
		w.freezeStrays()
	}
	return append([]string{w.dir}, w.strays...), nil
}

// freezeStrays leaves out those that root has frozen, which must stay so, and one that holds the agent.
func (w *Workload) freezeStrays() {
	top, _, _ := strings.Cut(cgroupOf("self"), "/")
	for _, dir := range w.findStrays() {
		if filepath.Base(dir) == top || event(dir, "frozen 1") {
			continue
		}
		if err := set(dir, "cgroup.freeze", 1); err == nil {
			w.strays = append(w.strays, dir)
		}
	}
}

// Thaw undoes [Workload.Freeze].
func (w *Workload) Thaw() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.frozen {
		return nil
	}
	for _, dir := range w.strays {
		_ = set(dir, "cgroup.freeze", 0)
	}
	w.strays = nil
	if err := set(w.dir, "cgroup.freeze", 0); err != nil {
		return err
	}
	w.frozen = false
	w.thawed.Broadcast()
	return nil
}
