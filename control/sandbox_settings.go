package control

import (
	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/sandbox"
)

// Settings are what a create and an update can both set. Nil leaves a value as it is.
type Settings struct {
	Name                      *string                `json:"name,omitempty"`
	VCPUs                     *int                   `json:"vcpus,omitempty"`
	CPUMillicores             *int                   `json:"cpu_millicores,omitempty"`
	MemBytes                  *int64                 `json:"mem_bytes,omitempty"`
	FSCapacityBytes           *int64                 `json:"fs_capacity_bytes,omitempty"`
	IdleTTLSeconds            *int                   `json:"idle_ttl_seconds,omitempty"`
	DeleteAfterStopSeconds    *int                   `json:"delete_after_stop_seconds,omitempty"`
	PreserveMemoryOnStop      *bool                  `json:"preserve_memory_on_stop,omitempty"`
	RunConfig                 warren.RunConfig       `json:"run_config"`
	Throwaway                 *bool                  `json:"throwaway,omitempty"`
	FailoverCheckpointSeconds *int                   `json:"failover_checkpoint_seconds,omitempty"`
	StartupCommand            *warren.StartupCommand `json:"startup_command,omitempty"`
	// NodeLabels replaces the sandbox's whole.
	NodeLabels *map[string]string `json:"node_labels,omitempty"`
	// ProxyConfig replaces the sandbox's whole.
	ProxyConfig *warren.ProxyConfig `json:"-"`
}

// apply lays the settings over a sandbox, and checks the result.
func (s Settings) apply(sb *sandbox.Spec, shapes *shapes) (err error) {
	before := sb.Shape
	set(&sb.Name, s.Name)
	set(&sb.VCPUs, s.VCPUs)
	set(&sb.MemBytes, s.MemBytes)
	set(&sb.FSCapacityBytes, s.FSCapacityBytes)
	set(&sb.IdleTTLSeconds, s.IdleTTLSeconds)
	set(&sb.DeleteAfterStopSeconds, s.DeleteAfterStopSeconds)
	set(&sb.PreserveMemoryOnStop, s.PreserveMemoryOnStop)
	if sb.PreserveMemoryOnStop && !sb.Persistent {
		return warren.Invalidf("preserve_memory_on_stop", "preserve_memory_on_stop needs a persistent sandbox, since memory goes with its disk")
	}
	if err := applyClusterSettings(s, sb); err != nil {
		return err
	}
	if s.CPUMillicores != nil {
		if *s.CPUMillicores < minMillicores {
			return warren.Invalidf("cpu_millicores", "cpu_millicores must be at least %d", minMillicores)
		}
		sb.CPUMillicores, sb.VCPUs = *s.CPUMillicores, (*s.CPUMillicores-1)/1000+1
	} else if s.VCPUs != nil {
		sb.CPUMillicores = 1000 * sb.VCPUs
	}
	// A sandbox that no longer fits its node can still be renamed.
	if sb.Shape != before {
		sb.Shape, err = shapes.check(sb.Shape)
		if err != nil {
			return err
		}
	}
	if sb.FSCapacityBytes < before.FSCapacityBytes {
		return warren.Invalidf("fs_capacity_bytes", "fs_capacity_bytes can't be below %d (%s), "+
			"the size of the snapshot's disk or the sandbox's; a disk only grows",
			before.FSCapacityBytes, bytesize.Size(before.FSCapacityBytes))
	}
	sb.RunConfig = sb.RunConfig.With(s.RunConfig)
	set(&sb.StartupCommand, s.StartupCommand)
	if err := checkStartupCommand(sb.StartupCommand); err != nil {
		return err
	}
	if err := checkName(sb.Name); err != nil {
		return err
	}
	if err := checkTTL("idle_ttl_seconds", sb.IdleTTLSeconds); err != nil {
		return err
	}
	if err := checkTTL("delete_after_stop_seconds", sb.DeleteAfterStopSeconds); err != nil {
		return err
	}
	return checkRunConfig(sb.RunConfig)
}

func applyClusterSettings(s Settings, sb *sandbox.Spec) error {
	const field = "failover_checkpoint_seconds"
	set(&sb.Throwaway, s.Throwaway)
	set(&sb.NodeLabels, s.NodeLabels)
	set(&sb.FailoverCheckpointSeconds, s.FailoverCheckpointSeconds)
	if _, err := layLabels(nil, sb.NodeLabels); err != nil {
		return warren.Invalidf("node_labels", "%w", err)
	}
	switch every := sb.FailoverCheckpointSeconds; {
	case every != 0 && (every < minCheckpointSeconds || every > maxTTLSeconds):
		return warren.Invalidf(field, "%s must be from %d to %d, or 0 for no failover", field, minCheckpointSeconds, maxTTLSeconds)
	case every != 0 && (sb.Throwaway || !sb.Persistent):
		return warren.Invalidf(field, "failover needs copies on other nodes, so the sandbox must be persistent, and not throwaway")
	}
	return nil
}
