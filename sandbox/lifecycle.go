package sandbox

import (
	"time"

	"github.com/warren-sandbox/warren"
)

// Lifecycle is where a sandbox is in its life, and where its files are.
type Lifecycle struct {
	State
	Reason Reason
	// Message says more about the state, to people. No code acts on it.
	Message string
	// StoppedAt is nil unless the sandbox is at rest.
	StoppedAt *time.Time
	// Timeout is not part of its Spec, since a fork has none unless it is asked for.
	Timeout warren.Timeout

	// Node is the sandbox's owner: the one node that may run it.
	Node string
	// Epoch is 1 at first, and rises at each start and each change of owner. Only a machine of this epoch may serve.
	Epoch uint64
	// MigratingTo is the node that the owner is moving it to, while Reason is [ForMigration].
	// It is empty in a cluster whose version can't store it.
	MigratingTo string
	// LastFailover is zero if it has had none.
	LastFailover warren.Failover

	Contents Contents
	// Replicas has the newest first.
	Replicas []Replica
	// AllocatedShape has the vCPUs and memory from before a resize, which its memory keeps until it boots.
	AllocatedShape warren.Shape
	// ReadVersions has, for each of its volumes that is read-only, the digest of the version that it last booted with.
	ReadVersions [warren.MaxVolumes]string
}

// Desired is what is wanted of a sandbox. Requests change it.
type Desired string

// What can be wanted.
const (
	WantRunning Desired = "running"
	// WantStopped keeps the disk, and WantPaused the memory too.
	WantStopped Desired = "stopped"
	WantPaused  Desired = "paused"
	WantDeleted Desired = "deleted"
)

// Phase is how far a sandbox has come towards what is wanted.
type Phase string

// The phases.
const (
	// Starting lasts until the owner reports a machine that answers.
	Starting Phase = "starting"
	Running  Phase = "running"
	// Stalled is a machine that can't run for now, as on a full disk. It has lost nothing.
	Stalled Phase = "stalled"
	// Pausing lasts until the machine's memory is safe on disk, or the machine is serving again.
	Pausing Phase = "pausing"
	// AtRest has no machine that may serve. The owner ends one that is left.
	AtRest Phase = "at rest"
	// Failed is at rest because a start failed.
	Failed Phase = "failed"
)

// State is what is wanted together with what is.
type State struct {
	Desired Desired
	Phase   Phase
}

// These are all the states that there are.
var (
	StateStarting = State{WantRunning, Starting}
	StateRunning  = State{WantRunning, Running}
	StateStalled  = State{WantRunning, Stalled}
	// StateUnpausing is a pause that a request has called off, whose machine only has to carry on.
	StateUnpausing = State{WantRunning, Pausing}
	StatePausing   = State{WantPaused, Pausing}
	StatePaused    = State{WantPaused, AtRest}
	// StateResumeFailed still has its saved memory, and StateFailed has none.
	StateResumeFailed = State{WantPaused, Failed}
	StateFailed       = State{WantStopped, Failed}
	StateStopped      = State{WantStopped, AtRest}
	StateDeleting     = State{WantDeleted, AtRest}
)

// Reason is why a sandbox is at rest.
type Reason string

// The reasons.
const (
	// ByRequest is also the reason of a sandbox that is not at rest.
	ByRequest       Reason = ""
	ForIdleness     Reason = "idle"
	ForMachineEnded Reason = "machine ended"
	// ForMigration runs again once it has been moved, or the move has been given up.
	ForMigration Reason = "migration"
	// ForHostShutdown runs again on whichever node has it next, and keeps this reason until it does.
	ForHostShutdown Reason = "host shutdown"
)

// Contents says what a sandbox has of its own, beyond its snapshot.
type Contents struct {
	// Disk says that its disk may hold the user's writes, and outlasts its machine.
	// Until then a start makes the disk afresh from the snapshot.
	Disk bool
	// Memory is the digest of the capture that its next start resumes, if it is paused.
	Memory string
	// Remote says that its owner has yet to make the files from the newest replica.
	Remote bool
	// Replaced says that a restore has dropped the earlier contents, and the sandbox
	// has not been ready since. So its old machine may still run.
	Replaced bool
	// UnsavedVolumes says that its own copies of the volumes that it writes may be ahead of those.
	UnsavedVolumes bool
	// UnsentWrites says that its cache may have files that its buckets lack.
	UnsentWrites bool
}

// Ready reports whether the sandbox has a machine that has been handed to its user.
func (s State) Ready() bool { return s == StateRunning || s == StateStalled }

// Provisioning reports whether the sandbox is to run, and is not ready yet.
func (s State) Provisioning() bool { return s.Desired == WantRunning && !s.Ready() }

// Resting reports whether the sandbox is meant to have no machine, and to keep its files.
func (s State) Resting() bool { return s.Desired == WantStopped || s.Desired == WantPaused }

// Deleting reports whether the sandbox is to be removed.
func (s State) Deleting() bool { return s.Desired == WantDeleted }

// Paused reports whether the sandbox's memory is safe on disk, so that its next start resumes it.
func (l Lifecycle) Paused() bool { return l.Contents.Memory != "" }

// Migrating reports whether the sandbox is at rest only to be moved.
func (l Lifecycle) Migrating() bool { return l.Reason == ForMigration }

// Suspended reports whether the sandbox is at rest only because its node shut down.
func (l Lifecycle) Suspended() bool { return l.Resting() && l.Reason == ForHostShutdown }

// HasProcesses reports whether the sandbox's processes are running or saved.
func (l Lifecycle) HasProcesses() bool { return l.Ready() || l.Phase == Pausing || l.Paused() }

// Overtaken reports whether a request or another node has moved the sandbox on since it was seen.
// A report of work that began from the older record must then be dropped.
func (l Lifecycle) Overtaken(seen Lifecycle) bool {
	return l.Epoch != seen.Epoch || l.plainStatus() != seen.plainStatus()
}
