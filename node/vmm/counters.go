package vmm

import (
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/node/network"
)

const (
	// An idle guest's timers take well under a hundredth of a processor.
	idleCPUShare = 100
	// cpuNoise allows for the host's clock ticks, and for the node's own calls to the guest.
	cpuNoise = 50 * time.Millisecond
)

// Counters are what a machine had done by some moment. The host reads them
// without waking the guest, and without trusting it.
type Counters struct {
	At  time.Time
	CPU time.Duration
	// DiskWritten is when its writable disk was last written.
	DiskWritten time.Time
	// PacketsSent counts those that the guest has sent on its network.
	PacketsSent uint64
}

// Counters reads them now.
func (m *Machine) Counters() (Counters, error) {
	usage, err := m.Usage()
	if err != nil {
		return Counters{}, err
	}
	disk, err := os.Stat(filepath.Join(string(m.workDir()), DiskFile))
	if err != nil {
		return Counters{}, err
	}
	packets, err := network.PacketsSent(m.PID())
	if err != nil {
		return Counters{}, err
	}
	return Counters{At: time.Now(), CPU: usage.CPU, DiskWritten: disk.ModTime(), PacketsSent: packets}, nil
}

// WorkedSince reports whether the machine computed, wrote or sent anything since earlier.
func (c Counters) WorkedSince(earlier Counters) bool {
	idleCPU := cpuNoise + c.At.Sub(earlier.At)/idleCPUShare
	return c.CPU-earlier.CPU > idleCPU || !c.DiskWritten.Equal(earlier.DiskWritten) || c.PacketsSent != earlier.PacketsSent
}
