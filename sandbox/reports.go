package sandbox

import (
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
)

// This file has the events by which a sandbox's owner says what has happened.

// Started reports a machine that answers. A resumed one is still frozen, so
// that the saved memory is never behind what has run.
type Started struct {
	// ReadVersions is nil unless the machine has just been given its volumes.
	ReadVersions *[warren.MaxVolumes]string
}

func (e Started) apply(r *Record, _ time.Time) error {
	if e.ReadVersions != nil {
		r.ReadVersions = *e.ReadVersions
	}
	r.expectWrites()
	if r.Reason == ForHostShutdown {
		r.setReason(ByRequest, "")
	}
	r.State = StateRunning
	r.Contents.Disk = r.Contents.Disk || r.Persistent
	r.Contents.Memory = ""
	r.Contents.Replaced = false
	r.markReplicasStale()
	return nil
}

// notResumedMessage comes before the cause, for a sandbox that stays suspended.
const notResumedMessage = suspendedMessage + ", but didn't start: "

// StartFailed reports that no machine could be started. The sandbox keeps its contents.
type StartFailed struct{ Why string }

func (e StartFailed) apply(r *Record, now time.Time) error {
	if r.Reason == ForHostShutdown {
		r.comeToRest(Failed, ForHostShutdown, notResumedMessage+e.Why, now)
		return nil
	}
	r.comeToRest(Failed, ByRequest, e.Why, now)
	return nil
}

// ResumeRefused reports why a suspended sandbox couldn't be asked to start, such as a lack of room.
type ResumeRefused struct{ Why string }

func (e ResumeRefused) apply(r *Record, _ time.Time) error {
	if r.Suspended() {
		r.Message = notResumedMessage + e.Why
	}
	return nil
}

// ThawFailed reports that a resumed machine couldn't be made to run, and has been ended.
type ThawFailed struct{ Why string }

func (e ThawFailed) apply(r *Record, now time.Time) error {
	r.comeToRest(Failed, ForMachineEnded, e.Why, now)
	return nil
}

// MachineEnded reports that a machine ended though nobody had asked for that.
type MachineEnded struct{ Why string }

func (e MachineEnded) apply(r *Record, now time.Time) error {
	r.comeToRest(AtRest, ForMachineEnded, e.Why, now)
	return nil
}

// WentIdle reports that a sandbox has done nothing for TTLSeconds, and so pauses it.
type WentIdle struct{ TTLSeconds int }

func (e WentIdle) apply(r *Record, now time.Time) error {
	// Its user may have changed the TTL meanwhile.
	if r.IdleTTLSeconds == e.TTLSeconds {
		r.beginPause(ForIdleness, fmt.Sprintf("it was idle for %s", time.Duration(e.TTLSeconds)*time.Second), now)
	}
	return nil
}

// MemorySaved reports that a pause's capture is safe on disk.
type MemorySaved struct{ Digest string }

func (e MemorySaved) apply(r *Record, _ time.Time) error {
	r.Contents.Memory = e.Digest
	r.Phase = AtRest
	return nil
}

// PauseFailed reports that a machine couldn't be saved, and runs on.
type PauseFailed struct{ Why string }

func (e PauseFailed) apply(r *Record, _ time.Time) error {
	r.State = StateRunning
	r.setReason(ByRequest, e.Why)
	r.StoppedAt = nil
	r.expectWrites()
	return nil
}

// PauseInterrupted reports that a machine ended before its memory was saved.
type PauseInterrupted struct{}

func (PauseInterrupted) apply(r *Record, now time.Time) error {
	if r.Desired == WantRunning && r.Persistent {
		// The request that called the pause off gets a boot from the disk.
		r.Phase = Starting
		return nil
	}
	why := "its machine ended before it could be paused"
	if r.Persistent {
		why += ", so only its disk is kept"
	}
	// The time is set anew, since the host may have been down for longer than the sandbox is kept after a stop.
	r.comeToRest(AtRest, ForMachineEnded, why, now)
	return nil
}

// MachineStalled reports that a machine can't run for now.
type MachineStalled struct{ Why string }

func (e MachineStalled) apply(r *Record, _ time.Time) error {
	r.Phase = Stalled
	r.Message = e.Why
	return nil
}

// StallEnded reports that a stalled machine runs again.
type StallEnded struct{}

func (StallEnded) apply(r *Record, _ time.Time) error {
	r.Phase = Running
	r.Message = ""
	return nil
}

// Warned reports something that the sandbox's user should know, and changes nothing else.
type Warned struct{ Message string }

func (e Warned) apply(r *Record, _ time.Time) error {
	r.Message = e.Message
	return nil
}

// Expired reports that a sandbox has been at rest for AfterSeconds, and so deletes it.
type Expired struct{ AfterSeconds int }

func (e Expired) apply(r *Record, now time.Time) error {
	if _, expires := r.ExpiresAt(); !expires || r.DeleteAfterStopSeconds != e.AfterSeconds {
		return nil
	}
	return Delete{}.apply(r, now)
}

// ExpiresAt returns when a sandbox is to be deleted for having been at rest, if it is.
func (r Record) ExpiresAt() (at time.Time, expires bool) {
	if r.DeleteAfterStopSeconds == 0 || r.StoppedAt == nil || r.Migrating() || r.Suspended() || r.KeepsUnsentWrites() {
		return time.Time{}, false
	}
	return r.StoppedAt.Add(time.Duration(r.DeleteAfterStopSeconds) * time.Second), true
}

// FoundAfterBackup reports that the owner has the sandbox's disk, which
// may be newer than a record that has just been restored from a backup.
type FoundAfterBackup struct {
	// SavedMemory says that the owner has saved memory too.
	SavedMemory bool
}

func (e FoundAfterBackup) apply(r *Record, _ time.Time) error {
	r.Replicas = nil
	r.Contents.Remote = false
	if r.Paused() && !e.SavedMemory {
		r.forgetLostPause()
	}
	if r.Provisioning() && r.Persistent {
		// It may have run since, so it boots from its disk and is not made afresh.
		r.Contents.Disk = true
	}
	// Whatever copies of volumes its owner has are the latest.
	r.Contents.UnsavedVolumes = r.WritesVolumes()
	return nil
}

func (r *Record) forgetLostPause() {
	r.Contents.Memory = ""
	r.Message = "it ran again after the pause that the restored catalog knew of, so only its disk is kept"
	if r.Reason == ForHostShutdown {
		r.Reason = ByRequest
	}
	if r.Resting() {
		r.wantWhatIsKept()
	}
}
