package sandbox

// Observed is what a node sees of one sandbox at a moment.
type Observed struct {
	// Node is the observer's name.
	Node string
	// Machine is nil if the node has none for the sandbox.
	Machine *Machine
	// Disk and SavedMemory say which of the sandbox's files the node has.
	Disk, SavedMemory bool
	// Checkpoint says that another node that is present holds a replica.
	Checkpoint bool
	// ReplicaDue says that it is time for a new replica.
	ReplicaDue bool
	// TimedOut says that the time of [Record.TimesOutAt] has come.
	TimedOut bool
	// Orders are yet to be committed.
	Orders Orders
	// RestoreWaits and CaptureWaits say that a request is queued for the sandbox's worker.
	RestoreWaits, CaptureWaits bool
	// ShuttingDown says that the node starts no more machines.
	ShuttingDown bool
}

// Machine is what a node sees of a sandbox's machine.
type Machine struct {
	// Epoch is the one that it was started for.
	Epoch uint64
	Ended bool
	// Frozen says that its processors may be stopped, or its guest's processes frozen.
	Frozen bool
	// Stalled says that it can't run for now, and StallReported that the record says why.
	Stalled, StallReported bool
	// Warming says that its blueprint's program has yet to get ready after a boot.
	Warming bool
	// Mounting says that its buckets and repositories may not be there yet.
	Mounting bool
}

// Action is one step that a node takes for a sandbox.
type Action string

// The actions. One that begins with "report" only commits an event.
const (
	// Wait does nothing until the record or the machine changes.
	Wait Action = "wait"
	// WatchForIdleness and WatchForExpiry are the steps of a sandbox that is as it is wanted, running or at rest.
	WatchForIdleness Action = "watch for idleness"
	WatchForExpiry   Action = "watch for expiry"

	// StartMachine resumes saved memory, clones the snapshot, or boots the disk.
	StartMachine      Action = "start a machine"
	ThawMachine       Action = "thaw the machine"
	AwaitStartCommand Action = "await the start command"
	AwaitMounts       Action = "await the mounts"
	// SaveMachine captures the machine for a pause.
	SaveMachine Action = "save the machine"
	// HaltMachine stops the processors, for [OrderHalt].
	HaltMachine Action = "halt the machine"
	// ShutDownMachine lets the guest put its writes on disk, and then tears the machine down.
	ShutDownMachine Action = "shut the machine down"
	// TearDownMachine ends the machine, and leaves the disk as a sandbox at rest has it.
	TearDownMachine Action = "tear the machine down"
	// DestroyMachine ends a machine whose contents have been replaced.
	DestroyMachine Action = "destroy the machine"

	FetchFiles      Action = "fetch the files"
	MakeReplica     Action = "make a replica"
	DropSavedMemory Action = "drop the saved memory"
	// SaveVolumes makes the sandbox's own copies of volumes their newest versions.
	SaveVolumes Action = "save the volumes"
	// RemoveSandbox removes the files and then the record. RemoveOrphan clears away a sandbox that the node doesn't own.
	RemoveSandbox Action = "remove the sandbox"
	RemoveOrphan  Action = "remove the orphan"

	RunRestore   Action = "run a restore"
	RunCapture   Action = "run a capture"
	CommitOrders Action = "commit the orders"

	ReportStarted          Action = "report that it started"
	ReportTimeout          Action = "report that its timeout passed"
	ReportExit             Action = "report that the machine ended, and tear it down"
	ReportMachineMissing   Action = "report that the machine is missing"
	ReportPauseInterrupted Action = "report that the pause was interrupted"
	ReportStall            Action = "report a stall"
	ReportStallEnded       Action = "report that the stall ended"
	ReportFilesMissing     Action = "report that the files are missing"
	ReportReplicasStale    Action = "report that the replicas are stale"
	// ReportDiskLost goes back to a checkpoint though the node was never lost, as when a fresh one took its name.
	ReportDiskLost Action = "report that the disk is lost"
)

// Next returns the one step that takes what a node has observed towards what the record wants.
// The node takes it, observes again, and asks again. A node that restarts does the same, from what it finds.
func Next(r Record, o Observed) Action {
	switch {
	case !r.Exists() || r.Node != o.Node:
		return RemoveOrphan
	case r.Deleting():
		return nextToDelete(r, o)
	case len(o.Orders) > 0:
		return nextForOrders(o)
	case o.TimedOut:
		return ReportTimeout
	case o.RestoreWaits:
		// A restore is also the way out for a sandbox that is stuck, so it doesn't wait for it to settle.
		return RunRestore
	case o.Machine != nil:
		return nextWithMachine(r, o)
	}
	return nextWithoutMachine(r, o)
}

// nextToDelete first keeps what the sandbox has written to volumes and buckets.
func nextToDelete(r Record, o Observed) Action {
	switch m := o.Machine; {
	case !r.Contents.WritesElsewhere():
		return RemoveSandbox
	case m != nil && (m.Ended || r.Contents.Remote || r.Paused()):
		return DestroyMachine
	case m != nil:
		return ShutDownMachine
	case r.Contents.UnsavedVolumes && r.Contents.Remote:
		return FetchFiles
	case r.Contents.UnsavedVolumes:
		return SaveVolumes
	}
	return RemoveSandbox
}

// nextForOrders carries orders out first, since the commit may have to wait for a quorum.
func nextForOrders(o Observed) Action {
	switch m := o.Machine; {
	case m == nil:
		return CommitOrders
	case m.Ended:
		return TearDownMachine
	case o.Orders.Has(OrderShutDown):
		return ShutDownMachine
	case o.Orders.Has(OrderHalt) && !m.Frozen && !m.Stalled:
		return HaltMachine
	}
	return CommitOrders
}

func nextWithMachine(r Record, o Observed) Action {
	m := o.Machine
	current := m.Epoch == r.Epoch
	switch {
	case r.Contents.Remote:
		// It ran elsewhere, or went back to a checkpoint, since this machine started.
		return DestroyMachine
	case m.Ended && current && !r.Resting():
		return ReportExit
	case m.Ended:
		return TearDownMachine
	case !current && !r.Contents.Disk && !r.Paused() && r.Contents.WritesElsewhere():
		return ShutDownMachine
	case !current && !r.Contents.Disk:
		// Nothing that the machine holds is kept.
		return DestroyMachine
	case r.Paused() && o.SavedMemory:
		// The capture has all that the machine does. A record from a backup can name one that is long gone.
		return TearDownMachine
	case !current && r.InSync():
		// It is left from a resume that was never committed. Another node may take the sandbox, so it must not run.
		return TearDownMachine
	case r.Phase == Stalled && !m.Stalled:
		return ReportStallEnded
	case m.Frozen && !m.Stalled:
		return ThawMachine
	case r.State == StatePausing:
		// On a stalled machine this fails at once, and says why.
		return SaveMachine
	case r.Resting() || !current:
		return ShutDownMachine
	case r.Provisioning():
		return ReportStarted
	case m.Stalled && (r.Phase != Stalled || !m.StallReported):
		return ReportStall
	case m.Mounting && !m.Stalled:
		return AwaitMounts
	case m.Warming && !m.Stalled:
		return AwaitStartCommand
	case o.CaptureWaits:
		return RunCapture
	case m.Stalled:
		return Wait
	case o.ReplicaDue:
		return MakeReplica
	}
	return WatchForIdleness
}

func nextWithoutMachine(r Record, o Observed) Action {
	switch {
	case r.Contents.Remote:
		return FetchFiles
	case !o.Disk && r.HasFailover() && o.Checkpoint && !r.InSync():
		return ReportDiskLost
	case r.Phase == Pausing:
		return ReportPauseInterrupted
	case r.Phase == Starting:
		return nextToStart(r, o)
	case r.Ready():
		return ReportMachineMissing
	case r.Contents.UnsavedVolumes:
		return SaveVolumes
	case o.SavedMemory && !r.Paused():
		return DropSavedMemory
	case o.CaptureWaits:
		return RunCapture
	case o.ReplicaDue:
		return MakeReplica
	}
	return WatchForExpiry
}

func nextToStart(r Record, o Observed) Action {
	switch {
	case r.InSync() && !o.Disk:
		return ReportFilesMissing
	case r.Contents.UnsavedVolumes && !r.Paused():
		// A boot begins from the volumes' newest versions.
		return SaveVolumes
	case r.InSync() && !r.Paused():
		// A boot writes to the disk at once, so no other node may take the sandbox from here on.
		// A resumed machine is frozen until it is reported, and that report does the same.
		return ReportReplicasStale
	case o.ShuttingDown:
		return Wait
	}
	return StartMachine
}

// Ends reports whether the record, or an order, calls for the machine of an epoch to be shut down or saved.
func (r Record) Ends(epoch uint64, orders Orders) bool {
	return r.Resting() || epoch != r.Epoch || orders.Stop() || r.Deleting() && r.Contents.WritesElsewhere()
}
