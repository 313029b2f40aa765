package warren

// EveryUser stands, in a [Quota], for all users who have none of their own.
const EveryUser = "*"

// Quota bounds what one user's sandboxes may have in all.
type Quota struct {
	User   string      `json:"user"`
	Limits QuotaLimits `json:"limits"`
	// Own is false if the limits are those of [EveryUser], or there are none.
	Own  bool  `json:"own"`
	Used Usage `json:"used"`
}

// QuotaLimits bound the fields of a [Usage]. Nil means no bound.
type QuotaLimits struct {
	Sandboxes       *int64 `json:"sandboxes"`
	VCPUs           *int64 `json:"vcpus"`
	MemBytes        *int64 `json:"mem_bytes"`
	FSCapacityBytes *int64 `json:"fs_capacity_bytes"`
}

// Usage is what a user's sandboxes have in all. Only those that run have VCPUs and MemBytes.
type Usage struct {
	Sandboxes       int64 `json:"sandboxes"`
	VCPUs           int64 `json:"vcpus"`
	MemBytes        int64 `json:"mem_bytes"`
	FSCapacityBytes int64 `json:"fs_capacity_bytes"`
}

// UsageKind is one kind of thing that counts towards a quota.
type UsageKind string
