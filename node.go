package warren

// NodeStatus says whether a node can make sandboxes.
type NodeStatus string

// The statuses of a node.
const (
	NodeReady    NodeStatus = "ready"
	NodeNotReady NodeStatus = "not_ready"
)

// Node is one machine that runs sandboxes.
type Node struct {
	Name   string     `json:"name"`
	Status NodeStatus `json:"status"`
	// StatusMessage says why the node is not ready.
	StatusMessage string `json:"status_message,omitempty"`
	// Voter says that it has a vote on changes to the catalog.
	Voter      bool   `json:"voter"`
	VMM        string `json:"vmm"`
	VMMVersion string `json:"vmm_version"`
	// VCPUs and MemBytes are the host's, and the most that one sandbox can have.
	VCPUs    int          `json:"vcpus"`
	MemBytes int64        `json:"mem_bytes"`
	Capacity NodeCapacity `json:"capacity"`
}

// NodeCapacity is what a node has promised, and has left. A sandbox starts if it
// keeps the promises within their bounds, and some memory and disk are free.
type NodeCapacity struct {
	// Machines counts those that run or are starting, less warm ones. VCPUs and MemBytes are theirs.
	Machines    int   `json:"machines"`
	VCPUs       int64 `json:"vcpus"`
	MemBytes    int64 `json:"mem_bytes"`
	MaxVCPUs    int64 `json:"max_vcpus"`
	MaxMemBytes int64 `json:"max_mem_bytes"`
	// FreeMemBytes and FreeDiskBytes are the host's, less what the node keeps back.
	FreeMemBytes  int64 `json:"free_mem_bytes"`
	FreeDiskBytes int64 `json:"free_disk_bytes"`
}
