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
	VCPUs    int   `json:"vcpus"`
	MemBytes int64 `json:"mem_bytes"`
}
