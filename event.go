package warren

import "time"

// Event is one entry of a node's audit log. It holds no secret, query string or body.
type Event struct {
	// ID grows from each of a node's events to the next.
	ID   int64     `json:"id"`
	Time time.Time `json:"time"`
	// Type is a subject and what happened to it, like "connection.refused".
	Type string `json:"type"`
	Node string `json:"node"`
	// User owns the subject. Actor, where it is known, is who acted on it.
	User  string `json:"user"`
	Actor string `json:"actor,omitempty"`

	SandboxID   string `json:"sandbox_id,omitempty"`
	SandboxName string `json:"sandbox_name,omitempty"`
	SnapshotID  string `json:"snapshot_id,omitempty"`
	VolumeID    string `json:"volume_id,omitempty"`
	ApprovalID  string `json:"approval_id,omitempty"`
	KeyID       string `json:"key_id,omitempty"`

	InterpreterID   string `json:"interpreter_id,omitempty"`
	InterpreterName string `json:"interpreter_name,omitempty"`
	Tool            string `json:"tool,omitempty"`

	// Host is as the guest named it, and Address is what the node dialled.
	Host    string `json:"host,omitempty"`
	Port    int    `json:"port,omitempty"`
	Address string `json:"address,omitempty"`
	Method  string `json:"method,omitempty"`
	Path    string `json:"path,omitempty"`
	// Rule is the one that refused a connection, or that added credentials.
	Rule string `json:"rule,omitempty"`
	// Secrets has names, not values.
	Secrets       []string `json:"secrets,omitempty"`
	BytesSent     int64    `json:"bytes_sent,omitempty"`
	BytesReceived int64    `json:"bytes_received,omitempty"`
	Message       string   `json:"message,omitempty"`
}
