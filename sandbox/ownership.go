package sandbox

// This file has the rule that keeps a sandbox from running on two nodes.

// InSync reports whether the newest replica has all that the sandbox does.
// The owner commits that this is no longer so before the sandbox runs again.
func (l Lifecycle) InSync() bool { return len(l.Replicas) > 0 && l.Replicas[0].UpToDate }

// Empty reports whether the sandbox is at rest, and has nothing of its own on any disk.
func (l Lifecycle) Empty() bool { return l.Resting() && !l.hasContents() }

// NeverStarted reports whether the sandbox is starting from its snapshot.
// Until its owner commits that it is ready, its machine has no effects.
func (l Lifecycle) NeverStarted() bool {
	return l.Provisioning() && !l.hasContents() && !l.Contents.Replaced
}

func (l Lifecycle) hasContents() bool {
	return l.Contents.Disk || l.Contents.UnsavedVolumes || l.Paused() || l.Phase == Pausing
}

// Portable reports whether another node can take the sandbox with nothing lost, whatever its owner is doing.
func (l Lifecycle) Portable() bool { return l.InSync() || l.Empty() || l.NeverStarted() }

// MayChangeOwner is the whole rule. A sandbox with failover has effects only while
// its node holds a lease, and a node is lost only once its lease has run out.
func (r Record) MayChangeOwner(ownerLost bool) bool {
	return r.Portable() || ownerLost && r.HasFailover()
}

// Needs is what the sandbox's next start requires of a node, as far as its replicas tell.
func (l Lifecycle) Needs() Platform {
	if !l.Paused() || !l.InSync() {
		return Platform{}
	}
	return l.Replicas[0].Needs
}
