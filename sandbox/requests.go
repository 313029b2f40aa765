package sandbox

import (
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
)

// This file has the events that ask for something.

// suspendedMessage is shown from a host's shutdown until the sandbox is ready again.
const suspendedMessage = "it was paused for its node's shutdown, and is to run again"

// Start asks for a sandbox to run. It does nothing to one that does, or is about to.
type Start struct {
	request
	// DropMemory has a paused one boot from its disk.
	DropMemory bool
	// TimeoutSeconds, unless it is zero, is the time that one which has a timeout gets once it is ready.
	TimeoutSeconds int
}

// NeedsMachine reports whether the request calls for a new machine, and so for room on the node.
func (e Start) NeedsMachine(r Record) bool {
	return r.Resting() && !r.Migrating() && (e.DropMemory || r.Phase != Pausing)
}

func (e Start) apply(r *Record, _ time.Time) error {
	if r.Migrating() {
		return nil
	}
	if e.DropMemory {
		if err := r.checkMemoryMayGo(); err != nil {
			return err
		}
		r.dropMemory()
	}
	if r.Phase != Pausing {
		r.Epoch++
		if !r.Paused() {
			r.AllocatedShape = warren.Shape{}
		}
	}
	if e.TimeoutSeconds > 0 && r.Timeout.Action != "" && !r.Awake() {
		r.Timeout.At, r.Timeout.Seconds = time.Time{}, e.TimeoutSeconds
	}
	suspended := r.Suspended()
	r.wantRunning()
	if suspended {
		r.setReason(ForHostShutdown, suspendedMessage)
	}
	return nil
}

// Wake is the [Start] that a command or a connection implies.
type Wake struct{ request }

func (Wake) apply(r *Record, now time.Time) error {
	// A request that was meant for the old machine must not land on a blank one.
	if !r.Persistent && r.Reason == ForMachineEnded {
		return warren.Errorf(warren.ErrConflict,
			"sandbox %q has persistent set to false, and lost its files with its machine; start it to get a blank one (%s)",
			r.Name, r.Message)
	}
	return Start{}.apply(r, now)
}

// Stop asks for a sandbox to be shut down, or paused if that is its setting. It
// leaves one that is at rest as it is, and keeps it from running again by itself.
type Stop struct {
	request
	// DropMemory overrides the setting.
	DropMemory bool
}

func (e Stop) apply(r *Record, now time.Time) error {
	keepsMemory := r.PreserveMemoryOnStop && !e.DropMemory
	hasMachine := r.Ready() || r.Phase == Pausing
	if r.Resting() && !hasMachine {
		// One whose machine has ended by itself still has its deadline.
		r.stopTimeout()
	}
	switch {
	case !r.Resting() && keepsMemory && hasMachine:
		r.beginPause(ByRequest, "", now)
	case !r.Resting():
		r.comeToRest(AtRest, ByRequest, "", now)
	case !keepsMemory && (r.Reason == ForIdleness || !r.Persistent):
		if err := r.checkMemoryMayGo(); err != nil {
			return err
		}
		// What a stop does must not depend on whether the sandbox had gone idle.
		if r.Desired == WantPaused || r.Reason != ByRequest {
			r.comeToRest(AtRest, ByRequest, "", now)
		}
		r.dropMemory()
	default:
		r.stayAtRest(now)
		if e.DropMemory {
			r.abandonPause()
		}
	}
	return nil
}

// stayAtRest keeps a sandbox that was to run again after a move or a shutdown from doing so.
func (r *Record) stayAtRest(now time.Time) {
	if !r.Migrating() && !r.Suspended() {
		return
	}
	phase := AtRest
	if r.Phase == Pausing {
		phase = Pausing
	}
	r.comeToRest(phase, ByRequest, "", now)
}

// Pause asks for a sandbox's memory to be saved and its machine ended. It does nothing to one that is still starting.
type Pause struct{ request }

func (e Pause) refusal(r Record) error {
	if r.Desired == WantStopped {
		return warren.Errorf(warren.ErrConflict, "sandbox %q is %s, and has no memory to keep", r.Name, r.plainStatus())
	}
	return e.request.refusal(r)
}

func (Pause) apply(r *Record, now time.Time) error {
	switch {
	case r.Ready():
		r.beginPause(ByRequest, "", now)
	case r.Reason == ForIdleness:
		// The pause is now its user's, so a stop no longer drops the memory.
		r.Reason = ByRequest
	default:
		r.stayAtRest(now)
	}
	return nil
}

// Suspend pauses a sandbox because its node is shutting down.
type Suspend struct{ request }

func (Suspend) apply(r *Record, now time.Time) error {
	r.beginPause(ForHostShutdown, suspendedMessage, now)
	return nil
}

// Delete asks for a sandbox to be removed, with its files.
type Delete struct{}

func (Delete) apply(r *Record, _ time.Time) error {
	r.State = StateDeleting
	r.Contents.UnsavedVolumes = r.Contents.UnsavedVolumes && !r.writesCopies()
	r.setReason(ByRequest, "")
	r.StoppedAt = nil
	return nil
}

// Restore drops all that a sandbox holds, and has it start afresh from the snapshot that Spec names.
type Restore struct {
	request
	Spec Spec
	By   string
}

func (e Restore) apply(r *Record, _ time.Time) error {
	// Volumes and buckets are no part of what is replaced.
	old := r.Contents
	if old.UnsavedVolumes && old.Remote {
		return warren.Errorf(warren.ErrConflict, "the volumes of sandbox %q are still on their way to its node; try again", r.Name)
	}
	r.Spec = e.Spec
	r.UpdatedBy = e.By
	r.Contents = Contents{Replaced: true, UnsavedVolumes: old.UnsavedVolumes, UnsentWrites: old.UnsentWrites}
	r.Replicas = nil
	r.AllocatedShape = warren.Shape{}
	r.Epoch++
	r.Phase = Starting
	r.wantRunning()
	return nil
}

// Update changes a sandbox's settings. A new shape waits for its next boot.
type Update struct {
	Spec Spec
	By   string
}

func (e Update) apply(r *Record, _ time.Time) error {
	old := r.Shape
	r.Spec = e.Spec
	r.UpdatedBy = e.By
	if r.VCPUs != old.VCPUs || r.MemBytes != old.MemBytes {
		r.keepAllocation(old)
	}
	if !r.HasFailover() {
		isCheckpoint := func(replica Replica) bool { return !replica.UpToDate }
		r.Replicas = slices.DeleteFunc(slices.Clone(r.Replicas), isCheckpoint)
	}
	return nil
}

// keepAllocation notes the size that the sandbox's memory has, which is no longer the one that it asks for.
func (r *Record) keepAllocation(old warren.Shape) {
	if r.AllocatedShape == (warren.Shape{}) {
		r.AllocatedShape = warren.Shape{VCPUs: old.VCPUs, MemBytes: old.MemBytes}
	}
	// One that is about to boot may do so at either size.
	if r.Provisioning() && !r.Paused() {
		r.AllocatedShape.VCPUs = max(r.AllocatedShape.VCPUs, r.VCPUs)
		r.AllocatedShape.MemBytes = max(r.AllocatedShape.MemBytes, r.MemBytes)
	}
}

// CutNetwork denies a sandbox every host, and keeps its rules.
type CutNetwork struct{ By string }

func (e CutNetwork) apply(r *Record, _ time.Time) error {
	r.UpdatedBy = e.By
	r.denyEveryHost()
	return nil
}

func (r *Record) denyEveryHost() {
	var config warren.ProxyConfig
	if r.ProxyConfig != nil {
		config = *r.ProxyConfig
	}
	config.AccessControl = warren.AccessControl{DenyList: []string{"*"}}
	r.ProxyConfig = &config
}

// SetAccess changes who may use a sandbox.
type SetAccess struct {
	Access Access
	By     string
}

func (e SetAccess) apply(r *Record, _ time.Time) error {
	r.Access = e.Access
	r.UpdatedBy = e.By
	return nil
}
