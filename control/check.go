package control

import (
	"maps"
	"path"
	"regexp"
	"runtime"
	"strings"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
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
		return warren.Invalidf("name",
			"%.140q can't be a name: use 1 to 128 letters, digits and . _ -, starting with a letter or digit, and no UUID", name)
	}
	return nil
}

func checkArchitecture(architecture string) error {
	if architecture != "" && architecture != runtime.GOARCH {
		return warren.Invalidf("architecture", "architecture %.40q isn't available; the node runs %s", architecture, runtime.GOARCH)
	}
	return nil
}

func set[T any](to *T, from *T) {
	if from != nil {
		*to = *from
	}
}

func isFalse(b *bool) bool { return b != nil && !*b }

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
		total += size
		switch {
		case name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0):
			return warren.Invalidf("run_config.env_vars",
				"env_vars: %.80q must be a name without \"=\", and have no NUL byte in it or its value", name)
		case size > maxVariableBytes || total > maxEnvironmentBytes:
			return warren.Invalidf("run_config.env_vars",
				"env_vars may take under 128 KiB each and %s in all; put large values in a file", bytesize.Size(maxEnvironmentBytes))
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
			return nil, warren.Invalidf("labels",
				"there may be %d labels, each of up to %d bytes, with a key that is not empty and has no \"=\"", maxLabels, maxLabelBytes)
		}
	}
	return labels, nil
}
