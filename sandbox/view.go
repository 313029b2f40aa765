package sandbox

import (
	"github.com/warren-sandbox/warren"
)

// View returns the API's object for a sandbox whose owner answers. It shares the record's maps and slices.
func (r Record) View() warren.Sandbox {
	view := warren.Sandbox{
		ID:                        r.ID,
		Name:                      r.Name,
		Status:                    Status(r, OwnerAnswers),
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
		Timeout:                   r.Timeout,
		Persistent:                r.Persistent,
		PreserveMemoryOnStop:      r.PreserveMemoryOnStop,
		SharedWith:                r.SharedWith,
		Labels:                    r.Labels,
		RunConfig:                 r.RunConfig,
		StartupCommand:            r.StartupCommand,
		ProxyConfig:               r.ProxyConfig,
		CreatedAt:                 r.CreatedAt,
		UpdatedAt:                 r.UpdatedAt,
		CreatedBy:                 r.CreatedBy,
		UpdatedBy:                 r.UpdatedBy,
	}
	for _, v := range r.Volumes {
		view.Volumes = append(view.Volumes, v.SandboxVolume)
	}
	if r.Mounts != nil {
		view.MountConfig = &r.Mounts.MountConfig
	}
	if r.Contents.Disk {
		view.Replicas = 1
	}
	if !r.Migrating() {
		view.StoppedAt = r.StoppedAt
		view.Paused = r.Paused()
	}
	return view
}
