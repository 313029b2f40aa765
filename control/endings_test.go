package control

import (
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestOnlyWhatEndsProcessesIsAnEnding(t *testing.T) {
	record := func(status warren.SandboxStatus, edit func(*catalog.Sandbox)) (sb catalog.Sandbox) {
		sb.ID, sb.Status = "id", status
		if edit != nil {
			edit(&sb)
		}
		return sb
	}
	ready, stopped := record(warren.SandboxReady, nil), record(warren.SandboxStopped, nil)
	pausing := record(warren.SandboxStopped, func(sb *catalog.Sandbox) { sb.Pausing = true })
	paused := record(warren.SandboxStopped, func(sb *catalog.Sandbox) { sb.Paused = true })
	resuming := record(warren.SandboxProvisioning, func(sb *catalog.Sandbox) { sb.Paused = true })
	failedOver := record(warren.SandboxStopped, func(sb *catalog.Sandbox) { sb.Paused, sb.LastFailover.At = true, time.Now() })
	for name, c := range map[string]struct {
		steps []catalog.Sandbox
		want  string
	}{
		"a pause and a resume":      {[]catalog.Sandbox{ready, pausing, paused, resuming, ready}, ""},
		"a pause that fails":        {[]catalog.Sandbox{ready, pausing, ready}, ""},
		"a stop and a start":        {[]catalog.Sandbox{ready, stopped, record(warren.SandboxProvisioning, nil), ready}, "stopped"},
		"a start that drops memory": {[]catalog.Sandbox{paused, record(warren.SandboxProvisioning, nil), ready}, "stopped"},
		"a crash in mid-pause":      {[]catalog.Sandbox{ready, pausing, stopped}, "stopped"},
		"a failover":                {[]catalog.Sandbox{ready, failedOver}, "went back to its last checkpoint"},
		"a delete":                  {[]catalog.Sandbox{ready, record(warren.SandboxDeleting, nil)}, "was deleted"},
	} {
		var all string
		for i, after := range c.steps[1:] {
			what, _ := endingBetween(c.steps[i], after)
			all += what
		}
		testenv.Equal(t, name, all, c.want)
	}
}
