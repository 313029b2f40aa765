package vmm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// checkSkippedHoles refuses a machine whose disk has, or could later get, a descriptor in which
// the jail skips holes. Its guest would read old data where it wrote zeros.
func (m *Machine) checkSkippedHoles(ctx context.Context) error {
	if m.skipHoles == (jail.Descriptors{}) || m.opensAsKnown() {
		return nil
	}
	// One that is ending has closed them all.
	if cause := m.Pause(ctx); cause != nil {
		return cause
	}
	m.host.punchAllHoles.Store(true)
	m.host.Log.Warn("the hypervisor opens its files in an unknown order, so new machines won't give back the memory that they free")
	return m.Failure("%s opened its files in an unknown order; try again", m.host.Name)
}

func (m *Machine) opensAsKnown() (hasMemory bool) {
	disk, _ := os.Stat(filepath.Join(string(m.workDir()), DiskFile))
	memory, _ := os.Stat(filepath.Join(string(m.workDir()), MemoryFile))
	for fd := m.skipHoles.From; fd < m.skipHoles.To; fd++ {
		open, err := os.Stat(fmt.Sprintf("/proc/%d/fd/%d", m.PID(), fd))
		if err != nil || os.SameFile(open, disk) {
			return false
		}
		hasMemory = hasMemory || os.SameFile(open, memory)
	}
	return hasMemory
}
