package sandbox

import (
	"time"

	"github.com/warren-sandbox/warren"
)

// This file has the events by which a sandbox changes its owner.

// BeginMigration pauses a running sandbox so that it can be moved. It runs again after
// [HandOver] or [AbortMigration]. For one that is already migrating, it changes the target.
type BeginMigration struct {
	request
	To string
}

func (e BeginMigration) apply(r *Record, now time.Time) error {
	if r.Ready() {
		r.beginPause(ForMigration, "it is moving to another node", now)
	}
	if r.Migrating() {
		r.MigratingTo = e.To
	}
	return nil
}

// AbortMigration has a migrating sandbox run again where it is.
type AbortMigration struct{}

func (AbortMigration) apply(r *Record, _ time.Time) error {
	if !r.Migrating() {
		return nil
	}
	if r.Phase != Pausing {
		r.Epoch++
	}
	r.wantRunning()
	return nil
}

// HandOver gives a [Lifecycle.Portable] sandbox to a node, which takes it up from its newest
// replica, or with none from its snapshot. One that is migrating runs again there.
type HandOver struct {
	To string
	// Epoch is the one in which the move was decided. The event is refused in any other.
	Epoch uint64
	// Resume starts a suspended sandbox. StaySuspended undoes such a start, if the sandbox hasn't run yet.
	Resume, StaySuspended bool
}

func (HandOver) refusal(r Record) error {
	return warren.Errorf(warren.ErrConflict, "sandbox %q was started, moved or deleted meanwhile", r.Name)
}

func (e HandOver) apply(r *Record, now time.Time) error {
	if r.Epoch != e.Epoch || !r.Portable() {
		return e.refusal(*r)
	}
	r.changeOwner(e.To)
	if r.Migrating() {
		r.wantRunning()
	}
	if e.StaySuspended {
		*r = r.WithResumeCancelled(now)
	}
	if e.Resume {
		r.resumeIfSuspended()
	}
	return nil
}

// FailOver gives a sandbox to a node as it was at a checkpoint, and records what that loses.
type FailOver struct {
	To         string
	Checkpoint Replica
	// Resume starts a suspended sandbox.
	Resume bool
}

func (e FailOver) apply(r *Record, now time.Time) error {
	r.LastFailover = warren.Failover{At: now, FromNode: r.Node, CheckpointAt: e.Checkpoint.TakenAt}
	// The sandbox goes back to the checkpoint, which makes that up to date.
	e.Checkpoint.UpToDate = true
	r.Replicas = []Replica{e.Checkpoint}
	r.Contents.Memory = ""
	if e.Checkpoint.Needs.VMM != "" {
		r.Contents.Memory = e.Checkpoint.Digest
	}
	r.changeOwner(e.To)

	switch {
	case r.Deleting():
		// Its new owner only saves its volumes.
	case r.Resting() && !r.Migrating():
		r.abandonPause()
	default:
		r.Phase = Starting
		r.wantRunning()
	}
	if e.Resume {
		r.resumeIfSuspended()
	}
	return nil
}

func (r *Record) changeOwner(node string) {
	r.Node = node
	r.Epoch++
	r.Contents.Remote = len(r.Replicas) > 0
}

func (r *Record) resumeIfSuspended() {
	if r.Suspended() {
		r.wantRunning()
		r.setReason(ForHostShutdown, suspendedMessage)
	}
}

// WithResumeCancelled returns a sandbox as suspended again, if it was being resumed and hasn't run yet.
func (r Record) WithResumeCancelled(now time.Time) Record {
	if r.State == StateStarting && r.Reason == ForHostShutdown && r.InSync() {
		r.comeToRest(AtRest, ForHostShutdown, suspendedMessage, now)
	}
	return r
}
