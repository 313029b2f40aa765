package sandbox

import (
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestATimeoutCountsOnlyWhileItShould(t *testing.T) {
	began := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	saved := MemorySaved{Digest: "d"}
	// Each event comes ten seconds after the one before it, and the timeout is 100. Zero is no deadline.
	for name, c := range map[string]struct {
		action warren.TimeoutAction
		events []Event
		dueAt  int
	}{
		"it waits for the start":         {warren.TimeoutDelete, nil, 0},
		"it counts from the start":       {warren.TimeoutDelete, []Event{Started{}}, 110},
		"it can be shortened":            {warren.TimeoutDelete, []Event{Started{}, SetTimeout{Seconds: 5}}, 25},
		"a connect never shortens it":    {warren.TimeoutDelete, []Event{Started{}, SetTimeout{Seconds: 5, Extend: true}}, 110},
		"a connect extends it":           {warren.TimeoutDelete, []Event{Started{}, SetTimeout{Seconds: 500, Extend: true}}, 520},
		"a connect gives none":           {"", []Event{Started{}, SetTimeout{Seconds: 5, Extend: true}}, 0},
		"a pause ends it":                {warren.TimeoutDelete, []Event{Started{}, Pause{}, saved}, 0},
		"a stop ends it":                 {warren.TimeoutDelete, []Event{Started{}, Stop{DropMemory: true}}, 0},
		"a plain start doesn't renew it": {warren.TimeoutDelete, []Event{Started{}, Pause{}, saved, Start{}, Started{}}, 0},
		"a resume gives another":         {warren.TimeoutDelete, []Event{Started{}, Pause{}, saved, Start{TimeoutSeconds: 7}, Started{}}, 57},
		"a failed pause keeps it":        {warren.TimeoutDelete, []Event{Started{}, Pause{}, PauseFailed{Why: "no"}}, 110},
		"the host's shutdown keeps it":   {warren.TimeoutDelete, []Event{Started{}, Suspend{}, saved, Wake{}, Started{}}, 110},
		"a crash keeps it":               {warren.TimeoutDelete, []Event{Started{}, MachineEnded{Why: "it ended"}}, 110},
		"a stop after a crash ends it":   {warren.TimeoutDelete, []Event{Started{}, MachineEnded{Why: "it ended"}, Stop{}}, 0},
		"a failed start is cleared away": {warren.TimeoutDelete, []Event{StartFailed{Why: "no"}}, 110},
		"a wake gives five minutes":      {warren.TimeoutPause, []Event{Started{}, Pause{}, saved, Wake{}, Started{}}, 350},
	} {
		r := New("id", Spec{Persistent: true}, "a", "user", began)
		if c.action != "" {
			r.Timeout = warren.Timeout{Action: c.action, Seconds: 100}
		}
		for i, event := range c.events {
			var err error
			if r, err = Apply(r, event, began.Add(time.Duration(i+1)*10*time.Second)); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
		}
		dueAt := 0
		if at, due := r.TimesOutAt(); due {
			dueAt = int(at.Sub(began).Seconds())
		}
		testenv.Equal(t, name, dueAt, c.dueAt)
	}
}

func TestATimeoutThatWasMovedDeletesNothing(t *testing.T) {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	r := New("id", Spec{}, "a", "user", now)
	apply := func(event Event) {
		var err error
		r, err = Apply(r, event, now)
		testenv.Must(t, err)
	}
	apply(Started{})
	apply(SetTimeout{Seconds: 1})
	first := r.Timeout.At
	apply(SetTimeout{Seconds: 60})
	apply(TimedOut{At: first})
	testenv.Equal(t, "ready after the old deadline", r.Ready(), true)
	apply(TimedOut{At: r.Timeout.At})
	testenv.Equal(t, "deleted after the new one", r.Deleting(), true)
}

func TestATimeoutWaitsForWhatABucketLacks(t *testing.T) {
	for unsent, deleted := range map[string]bool{"": true, "a file": false} {
		r := New("id", Spec{Persistent: true}, "a", "user", time.Time{})
		r.Timeout = warren.Timeout{Action: warren.TimeoutDelete, Seconds: 1}
		apply := func(event Event) {
			var err error
			r, err = Apply(r, event, time.Time{})
			testenv.Must(t, err)
		}
		apply(Started{})
		r.Contents.UnsentWrites = true
		apply(TimedOut{At: r.Timeout.At})
		testenv.Equal(t, "the state at the deadline", r.State, StateStopped)
		apply(WroteBack{Unsent: unsent})
		apply(TimedOut{At: r.Timeout.At})
		testenv.Equal(t, "deleted with unsent "+unsent, r.Deleting(), deleted)
	}
}
