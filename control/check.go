package control

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	minMemory            = 128 << 20
	minDisk              = 64 << 20
	minMillicores        = 100
	minCheckpointSeconds = 5
	// sizeStep is what memory and disk sizes are rounded up to: one huge page.
	sizeStep = 2 << 20

	maxTTLSeconds = 100 * 365 * 24 * 3600
	maxLabels     = 128
	maxLabelBytes = 1024
	// maxVariableBytes is the kernel's limit on NAME=value.
	maxVariableBytes    = 128<<10 - 1
	maxEnvironmentBytes = 512 << 10
)

var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

// IsID reports whether a reference is an id. No name can look like one.
func IsID(ref string) bool { return len(ref) == 36 && uuid.Validate(ref) == nil }

func checkName(name string) error {
	if !plainName.MatchString(name) || IsID(name) {
		return warren.Invalidf("name", "%.140q can't be a name: use 1 to 128 letters, digits and . _ -, starting with a letter or digit, and no UUID", name)
	}
	return nil
}

func checkArchitecture(architecture string) error {
	if architecture != "" && architecture != runtime.GOARCH {
		return warren.Invalidf("architecture", "architecture %.40q isn't available; the node runs %s", architecture, runtime.GOARCH)
	}
	return nil
}

// checkShape returns the shape with its sizes rounded up.
func (c *Control) checkShape(s warren.Shape) (warren.Shape, error) {
	switch {
	case s.VCPUs < 1:
		return s, warren.Invalidf("vcpus", "vcpus must be at least 1")
	case s.MemBytes < minMemory:
		return s, warren.Invalidf("mem_bytes", "mem_bytes is %d, and must be at least %d (%s)", s.MemBytes, minMemory, bytesize.Size(minMemory))
	case s.FSCapacityBytes < minDisk:
		return s, warren.Invalidf("fs_capacity_bytes", "fs_capacity_bytes is %d, and must be at least %d (%s)", s.FSCapacityBytes, minDisk, bytesize.Size(minDisk))
	}
	// The first look keeps the rounding from overflowing.
	if err := c.fits(s); err != nil {
		return s, err
	}
	s.MemBytes += -s.MemBytes & (sizeStep - 1)
	s.FSCapacityBytes += -s.FSCapacityBytes & (sizeStep - 1)
	return s, c.fits(s)
}

// fits refuses a shape that no node could ever run.
func (c *Control) fits(s warren.Shape) error {
	err := c.node.Fits(s)
	if err != nil && slices.ContainsFunc(c.catalog.Members(), func(n catalog.Node) bool { return !n.Removed && n.Name != c.catalog.Self() && placement.Fits(n, s) }) {
		return nil
	}
	return err
}

// Settings are what a create and an update can both set. Nil leaves a value as it is.
type Settings struct {
	Name                      *string          `json:"name,omitempty"`
	VCPUs                     *int             `json:"vcpus,omitempty"`
	CPUMillicores             *int             `json:"cpu_millicores,omitempty"`
	MemBytes                  *int64           `json:"mem_bytes,omitempty"`
	FSCapacityBytes           *int64           `json:"fs_capacity_bytes,omitempty"`
	IdleTTLSeconds            *int             `json:"idle_ttl_seconds,omitempty"`
	DeleteAfterStopSeconds    *int             `json:"delete_after_stop_seconds,omitempty"`
	PreserveMemoryOnStop      *bool            `json:"preserve_memory_on_stop,omitempty"`
	RunConfig                 warren.RunConfig `json:"run_config"`
	Throwaway                 *bool            `json:"throwaway,omitempty"`
	FailoverCheckpointSeconds *int             `json:"failover_checkpoint_seconds,omitempty"`
	// NodeLabels replaces the sandbox's whole.
	NodeLabels *map[string]string `json:"node_labels,omitempty"`
	// ProxyConfig replaces the sandbox's whole.
	ProxyConfig *warren.ProxyConfig `json:"-"`
}

func set[T any](to *T, from *T) {
	if from != nil {
		*to = *from
	}
}

func isFalse(b *bool) bool { return b != nil && !*b }

// apply lays the settings over a sandbox, and checks the result.
func (c *Control) apply(s Settings, sb *sandbox.Spec) (err error) {
	before := sb.Shape
	set(&sb.Name, s.Name)
	set(&sb.VCPUs, s.VCPUs)
	set(&sb.MemBytes, s.MemBytes)
	set(&sb.FSCapacityBytes, s.FSCapacityBytes)
	set(&sb.IdleTTLSeconds, s.IdleTTLSeconds)
	set(&sb.DeleteAfterStopSeconds, s.DeleteAfterStopSeconds)
	if set(&sb.PreserveMemoryOnStop, s.PreserveMemoryOnStop); sb.PreserveMemoryOnStop && !sb.Persistent {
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
		if sb.Shape, err = c.checkShape(sb.Shape); err != nil {
			return err
		}
	}
	if sb.FSCapacityBytes < before.FSCapacityBytes {
		return warren.Invalidf("fs_capacity_bytes", "fs_capacity_bytes can't be below %d (%s), the size of the snapshot's disk or the sandbox's; a disk only grows",
			before.FSCapacityBytes, bytesize.Size(before.FSCapacityBytes))
	}
	sb.RunConfig = sb.RunConfig.With(s.RunConfig)
	return cmp.Or(
		checkName(sb.Name),
		checkTTL("idle_ttl_seconds", sb.IdleTTLSeconds),
		checkTTL("delete_after_stop_seconds", sb.DeleteAfterStopSeconds),
		checkRunConfig(sb.RunConfig),
	)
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

func checkTTL(field string, seconds int) error {
	if seconds < 0 || seconds > maxTTLSeconds {
		return warren.Invalidf(field, "%s must be from 1 to %d, or 0 for never", field, maxTTLSeconds)
	}
	return nil
}

func checkRunConfig(run warren.RunConfig) error {
	if len(run.User) > 256 || strings.ContainsAny(run.User, "\x00\n") || strings.Count(run.User, ":") > 1 {
		return warren.Invalidf("run_config.user", "user must be a name or uid, with an optional :group, not %.80q", run.User)
	}
	if run.WorkDir != "" && !path.IsAbs(run.WorkDir) || len(run.WorkDir) > 4096 || strings.ContainsRune(run.WorkDir, 0) {
		return warren.Invalidf("run_config.work_dir", "work_dir must be an absolute path, not %.80q", run.WorkDir)
	}
	total := 0
	for name, value := range run.EnvVars {
		size := len(name) + 1 + len(value)
		switch total += size; {
		case name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0):
			return warren.Invalidf("run_config.env_vars", "env_vars: %.80q must be a name without \"=\", and have no NUL byte in it or its value", name)
		case size > maxVariableBytes || total > maxEnvironmentBytes:
			return warren.Invalidf("run_config.env_vars", "env_vars may take under 128 KiB each and %s in all; put large values in a file", bytesize.Size(maxEnvironmentBytes))
		}
	}
	return nil
}

// layLabels returns labels laid over a snapshot's. It is never nil.
func layLabels(under, over map[string]string) (map[string]string, error) {
	labels := map[string]string{}
	maps.Copy(labels, under)
	maps.Copy(labels, over)
	for key, value := range labels {
		if key == "" || strings.Contains(key, "=") || len(key)+len(value) > maxLabelBytes || len(labels) > maxLabels {
			return nil, warren.Invalidf("labels", "there may be %d labels, each of up to %d bytes, with a key that is not empty and has no \"=\"", maxLabels, maxLabelBytes)
		}
	}
	return labels, nil
}
