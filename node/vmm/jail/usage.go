package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// clockTick is the unit of the times in /proc, which is fixed on x86-64.
const clockTick = 10 * time.Millisecond

// Usage is what a jailed process takes of the host.
type Usage struct {
	CPU time.Duration
	// MemBytes counts anonymous pages alone. The page cache is shared among clones,
	// and a group is charged for whatever of it that it happened to read first.
	MemBytes int64
}

// Usage measures the process, which is alone in cgroup.
func (p *Process) Usage(cgroup Cgroup) (Usage, error) {
	return measure(cgroup, "/proc/"+strconv.Itoa(p.PID))
}

// measure takes from the process's directory what the group doesn't count.
func measure(c Cgroup, proc string) (u Usage, _ error) {
	var cpuErr, memErr error
	switch {
	case c.Unified != "":
		var micros int64
		micros, cpuErr = counter(c.Unified, "cpu.stat", "usage_usec")
		u.CPU = time.Duration(micros) * time.Microsecond
		u.MemBytes, memErr = counter(c.Unified, "memory.stat", "anon")
	case c.Legacy != nil:
		var nanos int64
		nanos, cpuErr = counter(c.Legacy[1], "cpuacct.usage", "")
		u.CPU = time.Duration(nanos)
		// Some hosts mount cpuacct apart from cpu, and the machine then has no group in it.
		if errors.Is(cpuErr, fs.ErrNotExist) {
			u.CPU, cpuErr = processTime(proc)
		}
		u.MemBytes, memErr = counter(c.Legacy[0], "memory.stat", "rss")
	default:
		u.CPU, cpuErr = processTime(proc)
		u.MemBytes, memErr = counter(proc, "status", "RssAnon:")
		u.MemBytes <<= 10
	}
	return u, errors.Join(cpuErr, memErr)
}

// counter reads the number that follows key on a line, or with no key the file's first.
func counter(dir, name, key string) (int64, error) {
	path := filepath.Join(dir, name)
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(data)) {
		if fields := strings.Fields(line); key == "" && len(fields) > 0 {
			return strconv.ParseInt(fields[0], 10, 64)
		} else if len(fields) > 1 && fields[0] == key {
			return strconv.ParseInt(fields[1], 10, 64)
		}
	}
	return 0, fmt.Errorf("%s has no count %q", path, key)
}

// processTime adds up the time of all of a process's threads, in the guest and out of it.
func processTime(proc string) (time.Duration, error) {
	stat, err := os.ReadFile(filepath.Join(proc, "stat"))
	if err != nil {
		return 0, err
	}
	// The process chooses its name, which may hold spaces and brackets.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) < 13 {
		return 0, fmt.Errorf("%s/stat is cut short", proc)
	}
	user, userErr := strconv.ParseInt(fields[11], 10, 64)
	system, systemErr := strconv.ParseInt(fields[12], 10, 64)
	return time.Duration(user+system) * clockTick, errors.Join(userErr, systemErr)
}
