package clone

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// process is a frozen process, as /proc describes it.
type process struct {
	// pid reaches its memory. It is a thread's id if the first thread has exited.
	pid int
	// mappings are those that hold anonymous pages.
	mappings []mapping
}

type mapping struct {
	span
	// pages counts its anonymous pages, in memory or swapped out.
	pages uint64
	// heap is set for the one that brk grows.
	heap, writable, wipeOnFork bool
	// droppable says that the process allows the kernel to zero it at any moment.
	droppable bool
}

func procPath(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func inspectAll(pids []int) (processes []process, _ error) {
	for _, pid := range pids {
		p, err := inspect(pid)
		if gone(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("process %d: %w", pid, err)
		}
		processes = append(processes, p)
	}
	return processes, nil
}

func inspect(pid int) (process, error) {
	mappings, err := readMappings(pid)
	if err == nil && len(mappings) > 0 {
		return process{pid, mappings}, nil
	}
	for _, thread := range threads(pid) {
		mappings, _ := readMappings(thread)
		if len(mappings) > 0 {
			return process{thread, mappings}, nil
		}
	}
	return process{pid: pid}, err
}

func threads(pid int) (ids []int) {
	entries, _ := os.ReadDir(procPath(pid, "task"))
	for _, entry := range entries {
		id, _ := strconv.Atoi(entry.Name())
		ids = append(ids, id)
	}
	return ids
}

func readMappings(pid int) (mappings []mapping, _ error) {
	f, err := os.Open(procPath(pid, "smaps"))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var m mapping
	lines := bufio.NewScanner(f)
	// A line has the path of a mapped file, which deep directories can make long.
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		name, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		switch {
		case !bytes.HasSuffix(name, []byte(":")):
			start, end, _ := strings.Cut(string(name), "-")
			m = mapping{heap: bytes.HasSuffix(rest, []byte(" [heap]"))}
			m.start, _ = strconv.ParseUint(start, 16, 64)
			m.end, _ = strconv.ParseUint(end, 16, 64)
		case string(name) == "Anonymous:", string(name) == "Swap:":
			kib, _ := strconv.ParseUint(string(bytes.Trim(rest, " kB")), 10, 64)
			m.pages += kib << 10 / pageSize
		case string(name) == "VmFlags:" && m.pages > 0:
			// This is a mapping's last line.
			flags := strings.Fields(string(rest))
			m.writable = slices.Contains(flags, "wr")
			m.wipeOnFork = slices.Contains(flags, "wf")
			m.droppable = slices.Contains(flags, "dp")
			mappings = append(mappings, m)
		}
	}
	return mappings, lines.Err()
}

// ownPID returns what getpid gives the process, which differs from its pid in a container.
func (p process) ownPID() (uint32, error) {
	status, err := os.ReadFile(procPath(p.pid, "status"))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "\nNStgid:")
	line, _, _ := strings.Cut(rest, "\n")
	innermost := line[strings.LastIndexByte(line, '\t')+1:]
	pid, err := strconv.ParseUint(innermost, 10, 32)
	return uint32(pid), err
}

// mayBeMidUse reports whether the process has pages to wipe, and a thread that was frozen while it
// computed or fetched a seed. One that waits in any other system call is not inside a generator.
func (p process) mayBeMidUse() bool {
	if !slices.ContainsFunc(p.mappings, func(m mapping) bool { return m.wipeOnFork && !m.droppable }) {
		return false
	}
	for _, thread := range threads(p.pid) {
		state, _ := os.ReadFile(procPath(thread, "syscall"))
		call, _, _ := strings.Cut(strings.TrimSpace(string(state)), " ")
		if call == "-1" || call == "running" || call == strconv.Itoa(unix.SYS_GETRANDOM) {
			return true
		}
	}
	return false
}

func (p process) wipedSpans() (spans []span, _ error) {
	for _, m := range p.mappings {
		if !m.wipeOnFork {
			continue
		}
		used, err := usedSpans(p.pid, m)
		if err != nil {
			return nil, err
		}
		spans = append(spans, used...)
	}
	return spans, nil
}
