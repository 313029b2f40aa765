package warren

import (
	"encoding/json"
	"time"
)

// NodeStatus says whether a node can make sandboxes.
type NodeStatus string

// The statuses of a node.
const (
	NodeReady    NodeStatus = "ready"
	NodeNotReady NodeStatus = "not_ready"
	// NodeCordoned takes no new sandboxes, and keeps those that it has.
	NodeCordoned NodeStatus = "cordoned"
	// NodeDraining is handing its sandboxes and copies to other nodes, and NodeDrained has.
	NodeDraining NodeStatus = "draining"
	NodeDrained  NodeStatus = "drained"
	// NodeUnreachable doesn't answer the node that was asked.
	NodeUnreachable NodeStatus = "unreachable"
	// NodeLost has been out of touch for so long that other nodes take over what they can.
	NodeLost NodeStatus = "lost"
)

// NodeNameLabel is a label that every node has, with its name as the value.
const NodeNameLabel = "node"

// JoinToken lets nodes join a cluster until it expires.
type JoinToken struct {
	Token     string    `json:"token"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Node is one machine that runs sandboxes.
type Node struct {
	Name   string     `json:"name"`
	Status NodeStatus `json:"status"`
	// StatusMessage says why the node is not ready, or that its release is behind or ahead of the answering node's.
	StatusMessage string `json:"status_message,omitempty"`
	// Address is where other nodes reach it. It is empty on a node that stands alone.
	Address string     `json:"address,omitempty"`
	Labels  NodeLabels `json:"labels"`
	Version string     `json:"version"`
	// Cordoned says that it takes no new sandboxes, whatever its status.
	Cordoned bool `json:"cordoned"`
	// Sandboxes counts those that it owns, running or not.
	Sandboxes int `json:"sandboxes"`
	// Leader says that changes to the catalog go through it.
	Leader bool `json:"leader"`
	// Voter says that it has a vote on changes to the catalog.
	Voter      bool   `json:"voter"`
	VMM        string `json:"vmm"`
	VMMVersion string `json:"vmm_version"`
	// VCPUs and MemBytes are the host's, and the most that one sandbox can have.
	VCPUs    int          `json:"vcpus"`
	MemBytes int64        `json:"mem_bytes"`
	Capacity NodeCapacity `json:"capacity"`
}

// NodeLabels are a node's labels. In JSON they are an object. Unlike a map, they leave a [Node] comparable.
type NodeLabels struct{ encoded string }

// NewNodeLabels copies labels.
func NewNodeLabels(labels map[string]string) NodeLabels {
	if len(labels) == 0 {
		return NodeLabels{}
	}
	data, _ := json.Marshal(labels)
	return NodeLabels{string(data)}
}

// Map returns a copy of them.
func (l NodeLabels) Map() map[string]string {
	labels := map[string]string{}
	_ = json.Unmarshal([]byte(l.encoded), &labels)
	return labels
}

// MarshalJSON writes an object.
func (l NodeLabels) MarshalJSON() ([]byte, error) { return json.Marshal(l.Map()) }

// UnmarshalJSON reads one.
func (l *NodeLabels) UnmarshalJSON(data []byte) error {
	var labels map[string]string
	err := json.Unmarshal(data, &labels)
	*l = NewNodeLabels(labels)
	return err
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
