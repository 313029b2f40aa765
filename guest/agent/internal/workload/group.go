package workload

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Group is the processes of one command.
type Group interface {
	// OutOfMemory reports whether the kernel has killed any of them for lack of memory.
	OutOfMemory() bool
	// Kill sends SIGKILL to them all.
	Kill()
	// Leave is called once the command has ended.
	Leave()
}

type group struct {
	load *Workload
	dir  string
	// earlierKills counts those of the commands that had the cgroup before.
	earlierKills int64
	killed       bool
}

func (g *group) OutOfMemory() bool { return memoryKills(g.dir) > g.earlierKills }

func (g *group) Kill() {
	g.killed = true
	_ = set(g.dir, "cgroup.kill", 1)
	await(g.dir, "populated 0", endWait)
}

func (g *group) Leave() {
	// Shared memory outlives its writer, and would count against the next command.
	// Some kernels kill each process that is started in a cgroup that has once been killed.
	if g.killed || counter(g.dir, "memory.stat", "shmem") > 1<<20 {
		_ = os.Remove(g.dir)
		return
	}
	g.load.mu.Lock()
	defer g.load.mu.Unlock()
	g.load.spare = append(g.load.spare, g.dir)
}

func memoryKills(dir string) int64 { return counter(dir, "memory.events", "oom_kill") }

// counter reads one line of a cgroup's file of names and numbers. It is zero if there is no such line.
func counter(dir, file, name string) (value int64) {
	text, _ := os.ReadFile(filepath.Join(dir, file))
	_, rest, _ := strings.Cut("\n"+string(text), "\n"+name+" ")
	_, _ = fmt.Sscan(rest, &value)
	return value
}
