package control

import (
	"testing"
	"time"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

func TestOnlyWhatEndsProcessesIsAnEnding(t *testing.T) {
	record := func(state sandbox.State, edit func(*sandbox.Record)) (sb sandbox.Record) {
		sb.ID, sb.State = "id", state
		if edit != nil {
			edit(&sb)
		}
		return sb
	}
	ready, stopped := record(sandbox.StateRunning, nil), record(sandbox.StateStopped, nil)
	pausing := record(sandbox.StatePausing, nil)
	paused := record(sandbox.StatePaused, func(sb *sandbox.Record) { sb.Contents.Memory = "digest" })
	resuming := record(sandbox.StateStarting, func(sb *sandbox.Record) { sb.Contents.Memory = "digest" })
	failedOver := record(sandbox.StatePaused, func(sb *sandbox.Record) { sb.Contents.Memory, sb.LastFailover.At = "digest", time.Now() })
	for name, c := range map[string]struct {
		steps []sandbox.Record
		want  string
	}{
		"a pause and a resume":      {[]sandbox.Record{ready, pausing, paused, resuming, ready}, ""},
		"a pause that fails":        {[]sandbox.Record{ready, pausing, ready}, ""},
		"a stop and a start":        {[]sandbox.Record{ready, stopped, record(sandbox.StateStarting, nil), ready}, "stopped"},
		"a start that drops memory": {[]sandbox.Record{paused, record(sandbox.StateStarting, nil), ready}, "stopped"},
		"a crash in mid-pause":      {[]sandbox.Record{ready, pausing, stopped}, "stopped"},
		"a failover":                {[]sandbox.Record{ready, failedOver}, "went back to its last checkpoint"},
		"a delete":                  {[]sandbox.Record{ready, record(sandbox.StateDeleting, nil)}, "was deleted"},
	} {
		var all string
		for i, after := range c.steps[1:] {
			what, _ := endingBetween(c.steps[i], after)
			all += what
		}
		testenv.Equal(t, name, all, c.want)
	}
}
