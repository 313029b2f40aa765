package jail

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	cgroupMount = "/sys/fs/cgroup"
	cpuPeriod   = 100_000 // µs
)

// controllers is in the order of Cgroup.Legacy.
var controllers = []string{"memory", "cpu", "pids"}

// Cgroup is the directories of one control group. The zero value is no group:
// its methods do nothing.
type Cgroup struct {
	// Unified is set on cgroup v2.
	Unified string `json:"unified,omitempty"`
	// Legacy is set on cgroup v1, with a directory for each controller.
	Legacy []string `json:"legacy,omitempty"`
}

// Limits caps a process.
type Limits struct {
	// MemBytes caps its memory, and also its swap, where what is over the first cap would go.
	MemBytes      int64
	CPUMillicores int
	Threads       int
}

// NewParent makes, or finds, the group that holds one node's machines.
//
// On v2 it is at the top of the hierarchy: a group with processes can't hand
// controllers down, and the node's own group ends with its service. On v1 it
// is inside the node's own groups.
func NewParent(name string) (Cgroup, error) {
	if _, err := os.Stat(cgroupMount + "/cgroup.controllers"); err == nil {
		parent := Cgroup{Unified: filepath.Join(cgroupMount, name)}
		const enable = "+memory +cpu +pids"
		if err := write(cgroupMount, "cgroup.subtree_control", enable); err != nil {
			return Cgroup{}, explainControllers(err)
		}
		if err := parent.mkdir(); err != nil {
			return Cgroup{}, err
		}
		// This also keeps systemd from turning off, at the top, a controller that none of its units needs.
		return parent, write(parent.Unified, "cgroup.subtree_control", enable)
	}

	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return Cgroup{}, err
	}
	var parent Cgroup
	for _, controller := range controllers {
		dir := filepath.Join(cgroupMount, controller)
		for line := range strings.Lines(string(own)) {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			if len(fields) != 3 || !slices.Contains(strings.Split(fields[1], ","), controller) {
				continue
			}
			// In a container the mount may already start at the node's own group.
			if _, err := os.Stat(filepath.Join(dir, fields[2])); err == nil {
				dir = filepath.Join(dir, fields[2])
			}
		}
		if _, err := os.Stat(filepath.Join(dir, "cgroup.procs")); err != nil {
			return Cgroup{}, fmt.Errorf("no %s controller is mounted under %s", controller, cgroupMount)
		}
		parent.Legacy = append(parent.Legacy, filepath.Join(dir, name))
	}
	return parent, parent.mkdir()
}

// explainControllers says why the top cgroup can't hand its controllers down.
func explainControllers(err error) error {
	switch {
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("%w: the top cgroup has processes, as a container's own does; "+
			"give the container the host's cgroup namespace", err)
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("%w: %s/cgroup.controllers lacks memory, cpu or pids; "+
			"take cgroup_disable= off the kernel's command line", err, cgroupMount)
	case errors.Is(err, unix.EINVAL):
		return fmt.Errorf("%w: the kernel lacks the memory, cpu or pids controller, or refuses cpu while a real-time process runs; "+
			"stop those that `ps -eo cls,pid,comm` lists as RR or FF, other than the kernel's threads", err)
	}
	return err
}

// Child names a group inside c, without making it.
func (c Cgroup) Child(name string) Cgroup {
	var child Cgroup
	if c.Unified != "" {
		child.Unified = filepath.Join(c.Unified, name)
	}
	for _, dir := range c.Legacy {
		child.Legacy = append(child.Legacy, filepath.Join(dir, name))
	}
	return child
}

// Create makes the group with its limits.
func (c Cgroup) Create(limits Limits) error {
	if err := c.mkdir(); err != nil {
		return err
	}
	// The kernel's least quota is a hundredth of the period.
	quota := max(limits.CPUMillicores, 10) * cpuPeriod / 1000
	switch {
	case c.Unified != "":
		memoryErr := write(c.Unified, "memory.max", limits.MemBytes)
		swapErr := writeIfPresent(c.Unified, "memory.swap.max", limits.MemBytes)
		cpuErr := write(c.Unified, "cpu.max", fmt.Sprintf("%d %d", quota, cpuPeriod))
		threadsErr := write(c.Unified, "pids.max", limits.Threads)
		return errors.Join(memoryErr, swapErr, cpuErr, threadsErr)
	case c.Legacy != nil:
		cpuErr := write(c.Legacy[1], "cpu.cfs_quota_us", quota)
		// v1 refuses a quota above an ancestor's, which then is the limit.
		if errors.Is(cpuErr, unix.EINVAL) {
			cpuErr = nil
		}
		memoryErr := write(c.Legacy[0], "memory.limit_in_bytes", limits.MemBytes)
		// This one counts memory and swap together.
		swapErr := writeIfPresent(c.Legacy[0], "memory.memsw.limit_in_bytes", 2*limits.MemBytes)
		threadsErr := write(c.Legacy[2], "pids.max", limits.Threads)
		return errors.Join(cpuErr, memoryErr, swapErr, threadsErr)
	}
	return nil
}

// OutOfMemory reports whether the kernel killed a process of the group for memory.
func (c Cgroup) OutOfMemory() bool {
	for _, dir := range c.dirs() {
		for _, name := range []string{"memory.events", "memory.oom_control"} {
			events, _ := os.ReadFile(filepath.Join(dir, name))
			if _, count, ok := strings.Cut(string(events), "\noom_kill "); ok {
				return !strings.HasPrefix(count, "0")
			}
		}
	}
	return false
}

// Remove deletes the group, waiting for ended processes to leave it. A parent
// that the node has left behind goes with its last child.
func (c Cgroup) Remove(ctx context.Context, current Cgroup) error {
	for _, dir := range c.dirs() {
		err := os.Remove(dir)
		for errors.Is(err, unix.EBUSY) && ctx.Err() == nil {
			time.Sleep(2 * time.Millisecond)
			err = os.Remove(dir)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if parent := filepath.Dir(dir); !slices.Contains(current.dirs(), parent) {
			_ = os.Remove(parent)
		}
	}
	return nil
}

// RemoveIfEmpty deletes the group unless it holds a process or another group.
func (c Cgroup) RemoveIfEmpty() {
	for _, dir := range c.dirs() {
		_ = os.Remove(dir)
	}
}

func (c Cgroup) addLegacy(pid int) error {
	for _, dir := range c.Legacy {
		if err := write(dir, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

func (c Cgroup) dirs() []string {
	if c.Unified != "" {
		return []string{c.Unified}
	}
	return c.Legacy
}

func (c Cgroup) mkdir() error {
	for _, dir := range c.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

func write(dir, name string, value any) error {
	return os.WriteFile(filepath.Join(dir, name), fmt.Append(nil, value), 0)
}

// writeIfPresent is for a setting that only some kernels have.
func writeIfPresent(dir, name string, value any) error {
	_, err := os.Stat(filepath.Join(dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return write(dir, name, value)
}
