package warren

// EveryUser stands, in a [Quota], for all users who have none of their own.
const EveryUser = "*"

// Quota bounds what one user may store and run in all.
type Quota struct {
	User   string      `json:"user"`
	Limits QuotaLimits `json:"limits"`
	// Own is false if the limits are those of [EveryUser], or there are none.
	Own  bool  `json:"own"`
	Used Usage `json:"used"`
	// UsedBy splits Used by what uses it.
	UsedBy map[UsageKind]Usage `json:"used_by,omitempty"`
}

// QuotaLimits bound the fields of a [Usage]. Nil means no bound.
type QuotaLimits struct {
	Sandboxes       *int64 `json:"sandboxes"`
	VCPUs           *int64 `json:"vcpus"`
	MemBytes        *int64 `json:"mem_bytes"`
	FSCapacityBytes *int64 `json:"fs_capacity_bytes"`
}

// Usage is an amount of what a [Quota] bounds. Only machines that run have VCPUs and MemBytes.
type Usage struct {
	Sandboxes int64 `json:"sandboxes"`
	VCPUs     int64 `json:"vcpus"`
	MemBytes  int64 `json:"mem_bytes"`
	// FSCapacityBytes is storage of every kind.
	FSCapacityBytes int64 `json:"fs_capacity_bytes"`
}

// Plus returns the sum of the two.
func (u Usage) Plus(more Usage) Usage {
	return Usage{u.Sandboxes + more.Sandboxes, u.VCPUs + more.VCPUs, u.MemBytes + more.MemBytes, u.FSCapacityBytes + more.FSCapacityBytes}
}

// UsageKind is one kind of thing that counts towards a quota.
type UsageKind string

// The kinds of usage.
const (
	// UsageSandboxes is sandboxes, with the sizes of their disks.
	UsageSandboxes UsageKind = "sandboxes"
	// UsageSavedMemory is storage for the memory of paused sandboxes, and of running ones so that they can be paused.
	UsageSavedMemory UsageKind = "saved_memory"
	// UsageSnapshots is what snapshots have captured, and each of their images once.
	UsageSnapshots UsageKind = "snapshots"
	// UsageVolumes is the sizes of volumes, and of each earlier version that a sandbox still reads.
	UsageVolumes UsageKind = "volumes"
	// UsageInterpreters is the states of interpreters.
	UsageInterpreters UsageKind = "interpreters"
	// UsageBuilds is the pulls, imports, captures and builds of blueprints that are under way.
	UsageBuilds UsageKind = "builds"
	// UsagePools is warm clones. They give way to all the kinds above.
	UsagePools UsageKind = "pools"
	// UsageSteps is the cached steps of blueprints. They give way to all other kinds.
	UsageSteps UsageKind = "steps"
)
