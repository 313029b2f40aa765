package control

import (
	"cmp"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

// describe adds to a new snapshot what it takes from a sandbox whose disk it holds.
func (c *Captures) describe(s catalog.Snapshot, sb sandbox.Record, n NewCapture) (_ catalog.Snapshot, err error) {
	source, err := c.catalog.Snapshot(sb.SnapshotID)
	if err != nil {
		return s, err
	}
	s.Image = source.Image
	s.Packs = source.Packs
	s.DockerImage = source.DockerImage
	s.ImageDigest = source.ImageDigest
	s.ImageConfig = n.ImageConfig.over(source.ImageConfig)
	asked := *cmp.Or(n.FSCapacityBytes, &sb.FSCapacityBytes)
	switch {
	case !sb.Persistent:
		return s, warren.Errorf(warren.ErrConflict,
			"sandbox %q has persistent set to false, so nothing of it is stored; fork it, or capture a persistent one", sb.Name)
	case n.IncludeMemory && sb.HasStorage():
		return s, warren.Invalidf("include_memory",
			"the memory of sandbox %q has its volumes and mounts, which are no part of a snapshot; capture its disk alone, or fork it", sb.Name)
	case slices.Contains(n.Include, "mounts") && sb.Mounts != nil:
		return s, warren.Invalidf("include", "a snapshot can't carry mounts; give mount_config in each create")
	case asked < sb.FSCapacityBytes, asked > sb.FSCapacityBytes && n.IncludeMemory:
		return s, warren.Invalidf("fs_capacity_bytes",
			"fs_capacity_bytes can't be below the sandbox's %d, or above it with include_memory", sb.FSCapacityBytes)
	case n.FSCapacityBytes == nil:
		s.FSCapacityBytes = sb.FSCapacityBytes
	}
	run := sb.RunConfig
	if !n.includes("env_vars") {
		run.EnvVars = source.RunConfig.EnvVars
	}
	s.RunConfig = run.With(s.RunConfig)
	if n.StartupCommand == nil {
		s.StartupCommand = sb.StartupCommand
	}
	if n.IncludeMemory {
		s.Startup = source.Startup
	}
	err = c.carrySettings(&s, sb, source, n)
	return s, err
}

// carrySettings gives a new snapshot its sandbox's marks, and the settings that the request includes. source is the sandbox's own snapshot.
func (c *Captures) carrySettings(s *catalog.Snapshot, sb sandbox.Record, source catalog.Snapshot, n NewCapture) (err error) {
	if err := checkIncluded(sb, source, n); err != nil {
		return err
	}
	s.SourceSandboxID = sb.ID
	if n.includes("resources") || n.IncludeMemory {
		s.VCPUs = sb.VCPUs
		s.CPUMillicores = sb.CPUMillicores
		s.MemBytes = sb.MemBytes
	}
	if n.includes("lifecycle") {
		s.Lifecycle = catalog.Lifecycle{
			Carried:                true,
			IdleTTLSeconds:         sb.IdleTTLSeconds,
			DeleteAfterStopSeconds: sb.DeleteAfterStopSeconds,
			PreserveMemoryOnStop:   sb.PreserveMemoryOnStop,
		}
	}
	if n.includes("proxy_config") {
		s.ProxyConfig, s.Opaque = sb.ProxyConfig, sb.Opaque
	}
	c.carryMarks(s, sb)
	if n.includes("labels") {
		s.Labels, err = layLabels(sb.Labels, s.Labels)
		if err != nil {
			return err
		}
	}
	return checkRunConfig(s.RunConfig)
}

// errMountedFiles refuses to give others what a sandbox has read with its creator's credentials, without being asked to copy it.
var errMountedFiles = warren.Errorf(warren.ErrConflict,
	"a snapshot of a sandbox with mounts has their cached files, so it can't be shared; capture a sandbox that has no mounts")

func (c *Captures) hasMountedFiles(sb sandbox.Record) bool {
	source, _ := c.catalog.Snapshot(sb.SnapshotID)
	return sb.Mounts != nil || source.HasMountedFiles
}

func (c *Captures) carryMarks(s *catalog.Snapshot, sb sandbox.Record) {
	s.Sensitive = s.Sensitive || c.egress.Marked(sb)
	s.HasMountedFiles = c.hasMountedFiles(sb)
	if c.egress.UsesApprovals(sb) {
		s.ProxyConfig = new(*cmp.Or(s.ProxyConfig, limitsOf(sb.ProxyConfig), &warren.ProxyConfig{}))
		s.ProxyConfig.Approvals = true
	}
}

func checkIncluded(sb sandbox.Record, source catalog.Snapshot, n NewCapture) error {
	for _, setting := range n.Include {
		if !slices.Contains(includable, setting) {
			return warren.Invalidf("include", "include takes all, env_vars, resources, lifecycle, labels and proxy_config, and not %.40q", setting)
		}
	}
	switch {
	case n.includes("env_vars") && !n.ConfirmSecrets && len(sb.OwnRunConfig(source.RunConfig).EnvVars) > 0:
		return warren.Invalidf("confirm_allow_snapshot_secret_values",
			"every sandbox made from the snapshot would get this one's env_vars; set confirm_allow_snapshot_secret_values to allow that")
	case n.includes("proxy_config") && !n.ConfirmSecrets && len(sb.Opaque.Data) > 0:
		return warren.Invalidf("confirm_allow_snapshot_secret_values",
			"your sandboxes made from the snapshot would use this one's opaque values; set confirm_allow_snapshot_secret_values to allow that")
	}
	return n.ImageConfig.check()
}
