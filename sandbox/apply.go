package sandbox

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
)

// Event is a request to a sandbox, or a report of something that happened to it. The events are in
// requests.go, reports.go, migration.go, storage.go, timeout.go and orders.go, and each has its rows in the table of moves.
type Event interface {
	// apply edits a record that is in one of the states that the table gives for the event.
	// It replaces a slice or a map that it changes, since the caller's record shares those.
	apply(r *Record, now time.Time) error
}

// refuser is an event that is an error, and not just nothing to do, in some state that the table doesn't give for it.
type refuser interface {
	refusal(Record) error
}

// Apply returns the record after an event. An event that has nothing to do in the
// record's state leaves it as it is. On error the record is unchanged too.
func Apply(r Record, e Event, now time.Time) (Record, error) {
	allowed, applies := moves[reflect.TypeOf(e)][r.State]
	if !applies {
		return r, refusalOf(e, r)
	}
	next := r
	if err := e.apply(&next, now); err != nil {
		return r, err
	}
	next.settleTimeout(now)
	if next.State != r.State && !slices.Contains(allowed, next.State) {
		return r, fmt.Errorf("the life cycle has no move from %v to %v by %T", r.State, next.State, e)
	}
	return next, nil
}

func refusalOf(e Event, r Record) error {
	if e, ok := e.(refuser); ok {
		return e.refusal(r)
	}
	return nil
}

// request is part of each event that a sandbox refuses once it is being deleted.
type request struct{}

func (request) refusal(r Record) error {
	if r.Deleting() {
		return warren.Errorf(warren.ErrNotFound, "sandbox %q is being deleted", r.Name)
	}
	return nil
}

// The rest are the steps that several events share.

// comeToRest ends the sandbox's claim to a machine. It is paused if it has saved memory, and stopped if not.
func (r *Record) comeToRest(phase Phase, reason Reason, message string, now time.Time) {
	r.Phase = phase
	r.wantWhatIsKept()
	r.setReason(reason, message)
	r.StoppedAt = &now
}

// wantWhatIsKept makes a sandbox that is at rest paused or stopped, by whether it has memory to keep.
func (r *Record) wantWhatIsKept() {
	r.Desired = WantStopped
	if r.Paused() || r.Phase == Pausing {
		r.Desired = WantPaused
	}
}

func (r *Record) beginPause(reason Reason, message string, now time.Time) {
	r.comeToRest(Pausing, reason, message, now)
}

// wantRunning asks for a machine. One that is still being paused only has to carry on.
func (r *Record) wantRunning() {
	r.Desired = WantRunning
	if r.Phase != Pausing {
		r.Phase = Starting
	}
	r.setReason(ByRequest, "")
	r.StoppedAt = nil
}

func (r *Record) setReason(reason Reason, message string) {
	r.Reason = reason
	r.Message = message
	r.MigratingTo = ""
}

// dropMemory has the next start of a sandbox that is at rest be a boot.
func (r *Record) dropMemory() {
	r.Contents.Memory = ""
	r.abandonPause()
	if !r.Persistent {
		// Its files were kept only for the memory's sake.
		r.Replicas = nil
		r.Contents.Remote = false
	}
}

// abandonPause has a machine that is being paused shut down instead.
func (r *Record) abandonPause() {
	if r.Phase == Pausing {
		r.Phase = AtRest
	}
	r.wantWhatIsKept()
}

// markReplicasStale notes that the sandbox is about to get ahead of its replicas. Only a failover can use them then.
func (r *Record) markReplicasStale() {
	switch {
	case !r.HasFailover():
		r.Replicas = nil
	case r.InSync():
		r.Replicas = slices.Clone(r.Replicas)
		r.Replicas[0].UpToDate = false
	}
}
