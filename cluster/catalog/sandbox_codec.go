package catalog

import (
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

// StoredSandbox is a sandbox as commands, Raft snapshots and calls between nodes hold it, in every version
// of the format. Everything else works with [sandbox.Record], and this file has the one codec between them.
// Fields are only ever added, with a since tag.
type StoredSandbox struct {
	ID            string               `json:"id"`
	Name          string               `json:"name"`
	Status        warren.SandboxStatus `json:"status"`
	StatusMessage string               `json:"status_message,omitempty"`
	// DataplaneURL, Replicated, CheckpointAt and RuleOfTwo are part of the format, and never set.
	DataplaneURL  string `json:"dataplane_url,omitempty"`
	SnapshotID    string `json:"snapshot_id"`
	ForkedFrom    string `json:"forked_from,omitempty"`
	InterpreterID string `json:"interpreter_id,omitempty"`
	Node          string `json:"node"`
	// Disks is 1 if the sandbox has a disk of its own, and otherwise 0.
	Disks                     int               `json:"replicas"`
	Architecture              string            `json:"architecture"`
	Replicated                bool              `json:"replicated,omitempty"`
	Throwaway                 bool              `json:"throwaway,omitempty"`
	NodeLabels                map[string]string `json:"node_labels,omitempty"`
	FailoverCheckpointSeconds int               `json:"failover_checkpoint_seconds,omitempty"`
	CheckpointAt              time.Time         `json:"checkpoint_at,omitzero"`
	LastFailover              warren.Failover   `json:"last_failover,omitzero"`
	warren.Shape
	CPUMillicores          int                       `json:"cpu_millicores"`
	IdleTTLSeconds         int                       `json:"idle_ttl_seconds"`
	DeleteAfterStopSeconds int                       `json:"delete_after_stop_seconds"`
	Persistent             bool                      `json:"persistent"`
	PreserveMemoryOnStop   bool                      `json:"preserve_memory_on_stop,omitempty"`
	Paused                 bool                      `json:"paused,omitempty"`
	SharedWith             []string                  `json:"shared_with,omitempty"`
	Labels                 map[string]string         `json:"labels"`
	RunConfig              warren.RunConfig          `json:"run_config"`
	ProxyConfig            *warren.ProxyConfig       `json:"proxy_config,omitempty"`
	RuleOfTwo              *warren.RuleOfTwo         `json:"rule_of_two,omitempty"`
	CreatedAt              time.Time                 `json:"created_at"`
	UpdatedAt              time.Time                 `json:"updated_at"`
	StoppedAt              *time.Time                `json:"stopped_at"`
	CreatedBy              string                    `json:"created_by"`
	UpdatedBy              string                    `json:"updated_by"`
	Epoch                  uint64                    `json:"epoch"`
	ColdBoot               bool                      `json:"cold_boot,omitempty"`
	Pausing                bool                      `json:"pausing,omitempty"`
	SavedMemory            string                    `json:"saved,omitempty"`
	Links                  []sandbox.Link            `json:"links,omitempty"`
	Opaque                 Sealed                    `json:"opaque,omitzero"`
	AllocatedShape         warren.Shape              `json:"held,omitzero"`
	Idempotency            sandbox.Idempotency       `json:"idempotency,omitzero"`
	Ticket                 string                    `json:"ticket,omitempty"`
	Replicas               []sandbox.Replica         `json:"copies,omitempty"`
	Migrating              bool                      `json:"leaving,omitempty"`
	Replaced               bool                      `json:"restoring,omitempty"`
	Remote                 bool                      `json:"arriving,omitempty"`
	Cause                  string                    `json:"cause,omitempty" since:"8"`
	Stalled                bool                      `json:"stalled,omitempty" since:"8"`
	MigratingTo            string                    `json:"migrating_to,omitempty" since:"8"`
	StartupCommand         warren.StartupCommand     `json:"startup_command,omitzero" since:"9"`
	Volumes                []sandbox.Volume          `json:"volumes,omitempty" since:"11"`
	ReadVersions           [warren.MaxVolumes]string `json:"read_versions,omitzero" since:"11"`
	UnsavedVolumes         bool                      `json:"unsaved_volumes,omitempty" since:"11"`
	Mounts                 *sandbox.Mounts           `json:"mounts,omitempty" since:"11"`
	UnsentWrites           bool                      `json:"unsent_writes,omitempty" since:"11"`
	Timeout                warren.Timeout            `json:"timeout,omitzero" since:"12"`
	Ports                  *sandbox.Ports            `json:"ports,omitempty" since:"12"`
	Revision               uint64                    `json:"revision"`
}

// causesSince is the first version with Cause, Stalled and MigratingTo. In an earlier one a suspended
// or a stalled sandbox is known by how its status message begins, and the rest is not kept.
const (
	causesSince     = 8
	suspendedPrefix = "it was paused for its node's shutdown, and is to run again"
	stalledPrefix   = "it can't run for now: "
)

// causes has the stored name of each reason but a migration, which has a field of its own.
var causes = map[sandbox.Reason]string{
	sandbox.ForIdleness:     "idle",
	sandbox.ForMachineEnded: "machine_ended",
	sandbox.ForHostShutdown: "host_shutdown",
}

// Record decodes a sandbox of any version. The result shares its maps, slices and pointers.
func (s StoredSandbox) Record() sandbox.Record {
	return sandbox.Record{
		ID: s.ID,
		Spec: sandbox.Spec{
			Name:                      s.Name,
			SnapshotID:                s.SnapshotID,
			ColdBoot:                  s.ColdBoot,
			Shape:                     s.Shape,
			CPUMillicores:             s.CPUMillicores,
			IdleTTLSeconds:            s.IdleTTLSeconds,
			DeleteAfterStopSeconds:    s.DeleteAfterStopSeconds,
			Persistent:                s.Persistent,
			PreserveMemoryOnStop:      s.PreserveMemoryOnStop,
			Throwaway:                 s.Throwaway,
			FailoverCheckpointSeconds: s.FailoverCheckpointSeconds,
			NodeLabels:                s.NodeLabels,
			Labels:                    s.Labels,
			RunConfig:                 s.RunConfig,
			StartupCommand:            s.StartupCommand,
			ProxyConfig:               s.ProxyConfig,
			Opaque:                    s.Opaque,
			Volumes:                   s.Volumes,
			Mounts:                    s.Mounts,
			Ports:                     s.Ports,
		},
		Access: sandbox.Access{SharedWith: s.SharedWith, Links: s.Links},
		Lifecycle: sandbox.Lifecycle{
			State:        s.state(),
			Reason:       s.reason(),
			Message:      s.StatusMessage,
			StoppedAt:    s.StoppedAt,
			Timeout:      s.Timeout,
			Node:         s.Node,
			Epoch:        s.Epoch,
			MigratingTo:  s.MigratingTo,
			LastFailover: s.LastFailover,
			Contents: sandbox.Contents{
				Disk: s.Disks > 0, Memory: s.SavedMemory, Remote: s.Remote, Replaced: s.Replaced,
				UnsavedVolumes: s.UnsavedVolumes, UnsentWrites: s.UnsentWrites,
			},
			Replicas:       s.Replicas,
			AllocatedShape: s.AllocatedShape,
			ReadVersions:   s.ReadVersions,
		},
		ForkedFrom:    s.ForkedFrom,
		InterpreterID: s.InterpreterID,
		Architecture:  s.Architecture,
		Idempotency:   s.Idempotency,
		Ticket:        s.Ticket,
		CreatedAt:     s.CreatedAt,
		UpdatedAt:     s.UpdatedAt,
		CreatedBy:     s.CreatedBy,
		UpdatedBy:     s.UpdatedBy,
		Revision:      s.Revision,
	}
}

func (s StoredSandbox) state() sandbox.State {
	paused := s.SavedMemory != ""
	switch s.Status {
	case warren.SandboxProvisioning:
		if s.Pausing {
			return sandbox.StateUnpausing
		}
		return sandbox.StateStarting
	case warren.SandboxReady:
		if s.Stalled || strings.HasPrefix(s.StatusMessage, stalledPrefix) {
			return sandbox.StateStalled
		}
		return sandbox.StateRunning
	case warren.SandboxStopped:
		if s.Pausing {
			return sandbox.StatePausing
		}
		if paused {
			return sandbox.StatePaused
		}
		return sandbox.StateStopped
	case warren.SandboxFailed:
		if paused {
			return sandbox.StateResumeFailed
		}
		return sandbox.StateFailed
	case warren.SandboxDeleting:
		return sandbox.StateDeleting
	}
	return sandbox.State{}
}

func (s StoredSandbox) reason() sandbox.Reason {
	if s.Migrating {
		return sandbox.ForMigration
	}
	for reason, cause := range causes {
		if s.Cause == cause {
			return reason
		}
	}
	if strings.HasPrefix(s.StatusMessage, suspendedPrefix) {
		return sandbox.ForHostShutdown
	}
	return sandbox.ByRequest
}

// Encode returns a sandbox as the cluster stores it, at its present version.
func (c *Catalog) Encode(r sandbox.Record) StoredSandbox { return encodeSandbox(r, c.Version()) }

func encodeSandbox(r sandbox.Record, version int) StoredSandbox {
	s := StoredSandbox{
		ID:                        r.ID,
		Name:                      r.Name,
		Status:                    storedStatus(r.State),
		StatusMessage:             r.Message,
		SnapshotID:                r.SnapshotID,
		ForkedFrom:                r.ForkedFrom,
		InterpreterID:             r.InterpreterID,
		Node:                      r.Node,
		Architecture:              r.Architecture,
		Throwaway:                 r.Throwaway,
		NodeLabels:                r.NodeLabels,
		FailoverCheckpointSeconds: r.FailoverCheckpointSeconds,
		LastFailover:              r.LastFailover,
		Shape:                     r.Shape,
		CPUMillicores:             r.CPUMillicores,
		IdleTTLSeconds:            r.IdleTTLSeconds,
		DeleteAfterStopSeconds:    r.DeleteAfterStopSeconds,
		Persistent:                r.Persistent,
		PreserveMemoryOnStop:      r.PreserveMemoryOnStop,
		Paused:                    r.Paused(),
		SharedWith:                r.SharedWith,
		Labels:                    r.Labels,
		RunConfig:                 r.RunConfig,
		StartupCommand:            r.StartupCommand,
		ProxyConfig:               r.ProxyConfig,
		CreatedAt:                 r.CreatedAt,
		UpdatedAt:                 r.UpdatedAt,
		StoppedAt:                 r.StoppedAt,
		CreatedBy:                 r.CreatedBy,
		UpdatedBy:                 r.UpdatedBy,
		Epoch:                     r.Epoch,
		ColdBoot:                  r.ColdBoot,
		Pausing:                   r.Phase == sandbox.Pausing,
		SavedMemory:               r.Contents.Memory,
		Links:                     r.Links,
		Opaque:                    r.Opaque,
		AllocatedShape:            r.AllocatedShape,
		Idempotency:               r.Idempotency,
		Ticket:                    r.Ticket,
		Replicas:                  r.Replicas,
		Migrating:                 r.Migrating(),
		Replaced:                  r.Contents.Replaced,
		Remote:                    r.Contents.Remote,
		Volumes:                   r.Volumes,
		ReadVersions:              r.ReadVersions,
		UnsavedVolumes:            r.Contents.UnsavedVolumes,
		Mounts:                    r.Mounts,
		UnsentWrites:              r.Contents.UnsentWrites,
		Timeout:                   r.Timeout,
		Ports:                     r.Ports,
		Revision:                  r.Revision,
	}
	if r.Contents.Disk {
		s.Disks = 1
	}
	switch {
	case version >= causesSince:
		s.Cause = causes[r.Reason]
		s.Stalled = r.Phase == sandbox.Stalled
		s.MigratingTo = r.MigratingTo
	case r.Reason == sandbox.ForHostShutdown && !strings.HasPrefix(r.Message, suspendedPrefix):
		s.StatusMessage = suspendedPrefix + "; " + r.Message
	case r.Phase == sandbox.Stalled && !strings.HasPrefix(r.Message, stalledPrefix):
		s.StatusMessage = stalledPrefix + r.Message
	}
	return s
}

func storedStatus(s sandbox.State) warren.SandboxStatus {
	switch {
	case s.Deleting():
		return warren.SandboxDeleting
	case s.Ready():
		return warren.SandboxReady
	case s.Provisioning():
		return warren.SandboxProvisioning
	case s.Phase == sandbox.Failed:
		return warren.SandboxFailed
	case s.Resting():
		return warren.SandboxStopped
	}
	return ""
}

func decodeSandboxes(stored []StoredSandbox) []sandbox.Record {
	records := make([]sandbox.Record, len(stored))
	for i, s := range stored {
		records[i] = s.Record()
	}
	return records
}

func decodeFound(s StoredSandbox, err error) (sandbox.Record, error) { return s.Record(), err }
