package reconcile

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/sandbox"
)

// Usage measures a sandbox, if it has a machine. That neither wakes it nor keeps it awake.
func (r *Reconciler) Usage(sb sandbox.Record) (_ warren.SandboxUsage, running bool) {
	var m machine.Machine
	r.mu.Lock()
	w := r.workers[sb.ID]
	if w != nil {
		m = w.machine
	}
	r.mu.Unlock()
	if m == nil {
		return warren.SandboxUsage{}, false
	}
	used, err := m.Usage()
	select {
	case <-m.Done():
		// Its cgroup's name, or its pid, may be another's by now.
		return warren.SandboxUsage{}, false
	default:
	}
	if err != nil {
		w.log.Warn("measure the sandbox's machine", "error", err)
		return warren.SandboxUsage{}, false
	}
	// A disk that is missing takes nothing.
	var disk unix.Stat_t
	_ = unix.Stat(w.disk(), &disk)
	return warren.SandboxUsage{
		ID:           sb.ID,
		Name:         sb.Name,
		CreatedBy:    sb.CreatedBy,
		Node:         sb.Node,
		Shape:        m.Shape(),
		MeasuredAt:   time.Now().UTC(),
		CPUSeconds:   used.CPU.Seconds(),
		MemUsedBytes: used.MemBytes,
		FSUsedBytes:  disk.Blocks * 512,
	}, true
}
