package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// ErrUnknownOrder means that a hypervisor belied [Traits.MemoryOpensAmong]. Its next machine does without.
var ErrUnknownOrder = errors.New("opened its files in an unknown order")

func (m *Machine) holesToSkip(plan Plan) jail.Descriptors {
	traits := m.driver.Traits()
	if _, belied := m.host.punchAllHoles.Load(traits.Build); belied || plan.MapsMemory {
		return jail.Descriptors{}
	}
	return traits.MemoryOpensAmong
}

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
	m.host.punchAllHoles.Store(m.driver.Traits().Build, true)
	m.host.Log.Warn("the hypervisor opens its files in an unknown order, so new machines won't give back the memory that they free")
	return m.Failure("%s %w; try again", m.host.Name, ErrUnknownOrder)
}

func (m *Machine) opensAsKnown() (hasMemory bool) {
	disks := m.disks()
	memory, _ := os.Stat(filepath.Join(string(m.workDir()), MemoryFile))
	for fd := m.skipHoles.From; fd < m.skipHoles.To; fd++ {
		open, err := os.Stat(fmt.Sprintf("/proc/%d/fd/%d", m.PID(), fd))
		if err != nil || slices.ContainsFunc(disks, func(disk os.FileInfo) bool { return os.SameFile(open, disk) }) {
			return false
		}
		hasMemory = hasMemory || os.SameFile(open, memory)
	}
	return hasMemory
}
