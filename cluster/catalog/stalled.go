package catalog

import (
	"strings"

	"github.com/warren-sandbox/warren"
)

// StalledMessage begins the status message of a sandbox whose machine is held for lack of
// disk space, or frozen. Records hold it, so it can't be reworded.
const StalledMessage = "it can't run for now: "

// Stalled reports whether the sandbox is such a one. Users see it as unreachable.
func (s Sandbox) Stalled() bool {
	return s.Status == warren.SandboxReady && strings.HasPrefix(s.StatusMessage, StalledMessage)
}
