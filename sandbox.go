package warren

import "time"

// SandboxStatus is where a sandbox is in its life cycle.
type SandboxStatus string

// The statuses of a sandbox.
const (
	SandboxProvisioning SandboxStatus = "provisioning"
	SandboxReady        SandboxStatus = "ready"
	SandboxStopped      SandboxStatus = "stopped"
	SandboxFailed       SandboxStatus = "failed"
	SandboxDeleting     SandboxStatus = "deleting"
	// SandboxUnreachable says that its node doesn't answer, so nobody knows whether it runs.
	SandboxUnreachable SandboxStatus = "unreachable"
)

// Sandbox is one microVM with its own kernel, private to the user who created it.
type Sandbox struct {
	ID            string        `json:"id"`
	Name          string        `json:"name"`
	Status        SandboxStatus `json:"status"`
	StatusMessage string        `json:"status_message,omitempty"`
	// DataplaneURL is the base of the command and file routes. The API fills it in.
	DataplaneURL string `json:"dataplane_url,omitempty"`
	SnapshotID   string `json:"snapshot_id"`
	// ForkedFrom is the ID of the sandbox that it is a fork of, which may be gone.
	ForkedFrom string `json:"forked_from,omitempty"`
	// InterpreterID is that of the interpreter whose script made it, which may be gone.
	InterpreterID string `json:"interpreter_id,omitempty"`
	// Node names the node that owns the sandbox.
	Node string `json:"node"`
	// Replicas counts the copies of the sandbox's state that are now safe on disk.
	Replicas     int    `json:"replicas"`
	Architecture string `json:"architecture"`
	// Replicated says that it is at rest, with all the copies that it should have. The API fills it in.
	Replicated bool `json:"replicated"`
	// Throwaway keeps it on its own node alone.
	Throwaway bool `json:"throwaway,omitempty"`
	// NodeLabels are those that any node must have to own it.
	NodeLabels map[string]string `json:"node_labels,omitempty"`
	// FailoverCheckpointSeconds, unless it is zero, has it saved that often, and restarted from that if its node is lost.
	FailoverCheckpointSeconds int `json:"failover_checkpoint_seconds,omitempty"`
	// CheckpointAt is the moment that a failover would now go back to. The API fills it in.
	CheckpointAt time.Time `json:"checkpoint_at,omitzero"`
	// LastFailover is zero if it has had none.
	LastFailover Failover `json:"last_failover,omitzero"`

	// Shape is what the next boot gets, which a resize makes differ from what is running.
	Shape
	// CPUMillicores is the share of host CPU time, at most 1000 for each vCPU.
	CPUMillicores int `json:"cpu_millicores"`

	// IdleTTLSeconds pauses the sandbox once it has been idle for that long. Zero means never.
	IdleTTLSeconds int `json:"idle_ttl_seconds"`
	// DeleteAfterStopSeconds deletes it that long after StoppedAt. Zero means never.
	DeleteAfterStopSeconds int `json:"delete_after_stop_seconds"`
	// Timeout is zero unless it was given one through E2B's protocol.
	Timeout Timeout `json:"timeout,omitzero"`
	// Persistent is false for a sandbox whose writes are dropped at each stop.
	Persistent bool `json:"persistent"`
	// PreserveMemoryOnStop makes every stop a pause.
	PreserveMemoryOnStop bool `json:"preserve_memory_on_stop"`
	// Paused says that its memory is safe on disk, and that its next start resumes it.
	Paused bool `json:"paused"`

	// SharedWith names the other users who may use it, by its ID.
	SharedWith []string `json:"shared_with,omitempty"`
	// PublicPorts says that whoever knows its E2B address can reach its ports with no token.
	PublicPorts bool `json:"public_ports,omitempty"`

	Labels map[string]string `json:"labels"`
	// RunConfig is the snapshot's with the sandbox's own laid over it.
	RunConfig RunConfig `json:"run_config"`
	// StartupCommand is kept running in the background. A change applies from the next start.
	StartupCommand StartupCommand `json:"startup_command,omitzero"`

	// Volumes and MountConfig are fixed at its create. Only its creator sees MountConfig.
	Volumes     []SandboxVolume `json:"volumes,omitempty"`
	MountConfig *MountConfig    `json:"mount_config,omitempty"`

	// ProxyConfig is nil if the sandbox has none, and to all but its creator.
	ProxyConfig *ProxyConfig `json:"proxy_config,omitempty"`
	// RuleOfTwo is filled in by the API.
	RuleOfTwo *RuleOfTwo `json:"rule_of_two,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	// StoppedAt is nil unless the sandbox is stopped or failed.
	StoppedAt *time.Time `json:"stopped_at"`
	CreatedBy string     `json:"created_by"`
	UpdatedBy string     `json:"updated_by"`
}

// Timeout is a sandbox's deadline, which holds however busy it is.
type Timeout struct {
	Action TimeoutAction `json:"action"`
	// At is zero while no time is being counted, as after a pause.
	At time.Time `json:"at,omitzero"`
	// Seconds, unless it is zero, sets At when the sandbox is next ready and has none.
	Seconds int `json:"seconds,omitempty"`
	// AutoResume lets E2B's traffic wake the sandbox from a pause.
	AutoResume bool `json:"auto_resume,omitempty"`
}

// TimeoutAction is what is done to a sandbox at its [Timeout].
type TimeoutAction string

// The actions.
const (
	TimeoutDelete TimeoutAction = "delete"
	TimeoutPause  TimeoutAction = "pause"
	TimeoutStop   TimeoutAction = "stop"
)

// Failover is the restart of a sandbox whose node was lost.
type Failover struct {
	At       time.Time `json:"at"`
	FromNode string    `json:"from_node"`
	// CheckpointAt is the moment that it went back to. All that it did after that is gone.
	CheckpointAt time.Time `json:"checkpoint_at"`
}

// Shape is the size of a machine.
type Shape struct {
	VCPUs    int   `json:"vcpus"`
	MemBytes int64 `json:"mem_bytes"`
	// FSCapacityBytes is the size of the writable disk. The image doesn't count against it.
	FSCapacityBytes int64 `json:"fs_capacity_bytes"`
}
