package sandbox

import (
	"cmp"
	"time"

	"github.com/warren-sandbox/warren"
)

// leastAfterWake is the time, in seconds, that a sandbox has before it is paused again, unless its user gives another.
const leastAfterWake = 300

// TimesOutAt returns when [TimedOut] is due, if it is.
func (r Record) TimesOutAt() (at time.Time, due bool) {
	settled := r.Resting() && r.Phase != Pausing && !r.Migrating() && !r.Suspended() && !r.KeepsUnsentWrites()
	applies := r.Ready() || settled && r.Timeout.Action == warren.TimeoutDelete
	return r.Timeout.At, applies && !r.Timeout.At.IsZero()
}

// Awake reports whether a sandbox runs, or is only at rest for the node's own reasons.
func (r Record) Awake() bool {
	return r.Desired == WantRunning || r.Resting() && (r.Migrating() || r.Suspended() || r.Reason == ForIdleness)
}

// SetTimeout gives a sandbox that is awake, or still has a deadline, that long from now. One that has no timeout is then deleted.
type SetTimeout struct {
	request
	Seconds int
	// Extend only ever makes the time longer.
	Extend bool
}

func (e SetTimeout) apply(r *Record, now time.Time) error {
	t := &r.Timeout
	at := now.UTC().Add(time.Duration(e.Seconds) * time.Second)
	uncounted := t.At.IsZero() && t.Seconds > 0
	switch {
	case !r.Awake() && t.At.IsZero():
		return warren.Errorf(warren.ErrConflict, "sandbox %q is not running, so it has no timeout", r.Name)
	case e.Extend && uncounted:
		t.Seconds = max(t.Seconds, e.Seconds)
	case e.Extend && !t.At.IsZero() && at.After(t.At):
		t.At = at
	case !e.Extend:
		t.Action = cmp.Or(t.Action, warren.TimeoutDelete)
		t.At = at
	}
	return nil
}

// TimedOut reports that the time At has come, and does what the sandbox's timeout says.
type TimedOut struct{ At time.Time }

func (e TimedOut) apply(r *Record, now time.Time) error {
	const message = "its timeout passed"
	if at, due := r.TimesOutAt(); !due || !at.Equal(e.At) {
		return nil
	}
	if r.Timeout.Action == warren.TimeoutDelete && r.Ready() && r.Contents.UnsentWrites {
		// It keeps its deadline, and so is deleted once its buckets have all that it wrote.
		r.comeToRest(AtRest, ForMachineEnded, message, now)
		return nil
	}
	r.stopTimeout()
	switch r.Timeout.Action {
	case warren.TimeoutDelete:
		return Delete{}.apply(r, now)
	case warren.TimeoutPause:
		r.beginPause(ByRequest, message, now)
	case warren.TimeoutStop:
		r.comeToRest(AtRest, ByRequest, message, now)
	}
	return nil
}

// startTimeout begins to count the time of a sandbox that has become ready.
func (r *Record) startTimeout(now time.Time) {
	if t := &r.Timeout; t.At.IsZero() && t.Seconds > 0 {
		t.At = now.UTC().Add(time.Duration(t.Seconds) * time.Second)
	}
}

// stopTimeout ends the count. Only a new order can then have the sandbox deleted.
func (r *Record) stopTimeout() {
	t := &r.Timeout
	t.At = time.Time{}
	switch t.Action {
	case warren.TimeoutDelete:
		t.Seconds = 0
	case warren.TimeoutPause, warren.TimeoutStop:
		t.Seconds = max(t.Seconds, leastAfterWake)
	}
}

// settleTimeout follows every event. A sandbox that has been put to rest keeps its work, and so loses its deadline.
func (r *Record) settleTimeout(now time.Time) {
	switch {
	case r.Ready():
		r.startTimeout(now)
	case !r.Resting() || r.Phase == Pausing || r.Awake():
	case r.Timeout.Action != warren.TimeoutDelete:
		r.stopTimeout()
	case r.Phase == Failed && !r.Contents.Disk && !r.Paused():
		// It never ran, and its user may have no handle on it.
		r.startTimeout(now)
	case r.Reason != ForMachineEnded:
		r.stopTimeout()
	}
}
