package bench

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// counts say what a hypervisor has done. Unlike times under emulation, they carry over to hardware.
type counts struct {
	// faults and exits are KVM's pf_taken and exits. waits are the exits at which the guest had nothing to do, which end its round trips.
	faults, exits, waits int64
	// calls are the system calls that read or write, and copied their bytes. Linux leaves out io_uring, splice, send and recv.
	calls, copied int64
	// hostFaults are the process's own page faults, with those that KVM has it take.
	hostFaults int64
	// unanswered is only for a bare hypervisor.
	unanswered int64
}

// countsOf leaves KVM's at zero for a machine that doesn't use it.
func countsOf(pid int) counts {
	c := callsOf(pid)
	debug, err := openDebugfs()
	if err != nil {
		return c
	}
	defer debug.Close()
	files := os.DirFS(fmt.Sprint("/proc/self/fd/", debug.Fd()))
	for name, count := range map[string]*int64{"pf_taken": &c.faults, "exits": &c.exits, "halt_exits": &c.waits} {
		paths, _ := fs.Glob(files, fmt.Sprintf("kvm/*-*/%s", name))
		for _, path := range paths {
			// The directory is named for the thread that made the machine.
			thread, _, _ := strings.Cut(strings.TrimPrefix(path, "kvm/"), "-")
			if _, err := os.Stat(fmt.Sprintf("/proc/%d/task/%s", pid, thread)); err == nil {
				text, _ := fs.ReadFile(files, path)
				*count, _ = strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
			}
		}
	}
	return c
}

// callsOf is for any process.
func callsOf(pid int) counts {
	io := readFields(fmt.Sprintf("/proc/%d/io", pid))
	c := counts{calls: io.number("syscr") + io.number("syscw"), copied: io.number("rchar") + io.number("wchar")}
	if process, err := procfs.NewProc(pid); err == nil {
		stat, _ := process.Stat()
		c.hostFaults = int64(stat.MinFlt + stat.MajFlt)
	}
	return c
}

// openDebugfs mounts it nowhere, so it works whether or not the host has it mounted.
func openDebugfs() (*os.File, error) {
	config, err := unix.Fsopen("debugfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, err
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "debugfs"), nil
}

var errNoCounts = errors.New("KVM's counts can't be read from debugfs")

func (c counts) since(earlier counts) counts {
	return counts{
		faults: c.faults - earlier.faults, exits: c.exits - earlier.exits, waits: c.waits - earlier.waits,
		calls: c.calls - earlier.calls, copied: c.copied - earlier.copied, hostFaults: c.hostFaults - earlier.hostFaults,
	}
}

// counted adds a series for each count that was taken, and returns the median of the faults.
func (m *Measure) counted(of string, samples ...counts) (faults float64) {
	show := func(name, unit string, pick func(counts) float64) float64 {
		values := make([]float64, len(samples))
		for i, c := range samples {
			values[i] = pick(c)
		}
		return m.values("  "+of+": "+name, unit, values...)
	}
	if samples[0].exits > 0 {
		faults = show("KVM's faults", count, func(c counts) float64 { return float64(c.faults) })
		show("KVM's exits", count, func(c counts) float64 { return float64(c.exits) })
		show("the guest's waits", count, func(c counts) float64 { return float64(c.waits) })
	}
	show("page faults", count, func(c counts) float64 { return float64(c.hostFaults) })
	show("reads and writes", count, func(c counts) float64 { return float64(c.calls) })
	show("what those copied", mib, func(c counts) float64 { return inMiB(c.copied) })
	return faults
}
