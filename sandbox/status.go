package sandbox

import "github.com/warren-sandbox/warren"

// NodeHealth is the condition of a sandbox's owner, as it matters to that sandbox.
type NodeHealth int

// The conditions.
const (
	// OwnerAnswers is the usual one.
	OwnerAnswers NodeHealth = iota
	// OwnerReplaceable doesn't answer, and another node can take the sandbox with nothing lost.
	OwnerReplaceable
	// OwnerSilent doesn't answer, and may have what no other node does.
	OwnerSilent
	// OwnerGone will never be back, and no other node has a replica.
	OwnerGone
)

// Status is the one derivation of the status that users see.
func Status(r Record, owner NodeHealth) warren.SandboxStatus {
	switch {
	case OutOfReach(r, owner) && owner == OwnerGone:
		return warren.SandboxFailed
	case OutOfReach(r, owner), r.Phase == Stalled:
		return warren.SandboxUnreachable
	case r.Migrating():
		// To its user a move is no stop.
		return warren.SandboxProvisioning
	}
	return r.plainStatus()
}

// OutOfReach reports whether a sandbox can't be used for want of its owner.
func OutOfReach(r Record, owner NodeHealth) bool {
	wakesElsewhere := owner == OwnerReplaceable && r.Resting() && !r.Migrating()
	return owner != OwnerAnswers && !wakesElsewhere && !r.Deleting()
}

// plainStatus is the status by the state alone. It is empty for the zero state.
func (s State) plainStatus() warren.SandboxStatus {
	switch {
	case s.Deleting():
		return warren.SandboxDeleting
	case s.Ready():
		return warren.SandboxReady
	case s.Provisioning():
		return warren.SandboxProvisioning
	case s.Phase == Failed:
		return warren.SandboxFailed
	case s.Resting():
		return warren.SandboxStopped
	}
	return ""
}
