package sandbox

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/node/machine"
)

// Usage measures a sandbox, if it has a machine. That neither wakes it nor keeps it awake.
func (m *Manager) Usage(sb warren.Sandbox) (_ warren.SandboxUsage, running bool) {
	var machine machine.Machine
	m.mu.Lock()
	b := m.boxes[sb.ID]
	if b != nil {
		machine = b.machine
	}
	m.mu.Unlock()
	if machine == nil {
		return warren.SandboxUsage{}, false
	}
	used, err := machine.Usage()
	select {
	case <-machine.Done():
		// Its cgroup's name, or its pid, may be another's by now.
		return warren.SandboxUsage{}, false
	default:
	}
	if err != nil {
		b.log.Warn("measure the sandbox's machine", "error", err)
		return warren.SandboxUsage{}, false
	}
	// A disk that is missing takes nothing.
	var disk unix.Stat_t
	_ = unix.Stat(b.disk(), &disk)
	shape := machine.Shape()
	return warren.SandboxUsage{
		ID: sb.ID, Name: sb.Name, CreatedBy: sb.CreatedBy, Node: sb.Node, Shape: shape,
		MeasuredAt: time.Now().UTC(), CPUSeconds: used.CPU.Seconds(), MemUsedBytes: used.MemBytes, FSUsedBytes: disk.Blocks * 512,
	}, true
}
