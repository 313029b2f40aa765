package warren

import "time"

// UsageReport is what running sandboxes take of their hosts.
type UsageReport struct {
	Items []SandboxUsage `json:"items"`
	// MissingNodes didn't answer, so their sandboxes are left out.
	MissingNodes []string `json:"missing_nodes"`
}

// SandboxUsage is one sandbox as its host measures it. The guest has no say in it.
type SandboxUsage struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	CreatedBy string `json:"created_by"`
	Node      string `json:"node"`
	// Shape is that of the machine that runs.
	Shape
	// MeasuredAt is by its node's clock.
	MeasuredAt time.Time `json:"measured_at"`
	// CPUSeconds includes the hypervisor's own work, and starts from zero with each machine.
	CPUSeconds float64 `json:"cpu_seconds"`
	// MemUsedBytes is the memory that it shares with no other, the hypervisor's included.
	MemUsedBytes int64 `json:"mem_used_bytes"`
	// FSUsedBytes is what its writable disk takes, with any blocks that it shares.
	FSUsedBytes int64 `json:"fs_used_bytes"`
}

// CPUsSince returns how many processors the sandbox has kept busy since an earlier measure.
// It is not ok if the two are seen to be of different machines.
func (u SandboxUsage) CPUsSince(earlier SandboxUsage) (cpus float64, ok bool) {
	passed, used := u.MeasuredAt.Sub(earlier.MeasuredAt), u.CPUSeconds-earlier.CPUSeconds
	if u.ID != earlier.ID || u.Node != earlier.Node || passed <= 0 || used < 0 {
		return 0, false
	}
	return used / passed.Seconds(), true
}
