package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
)

// defaultReplicas holds unless some node has a setting.
const defaultReplicas = 2

// copied is the key of every sandbox that has a copy.
var copied = indexKey{field: "copied"}

// Copy is a capture of a sandbox that can be sent to other nodes.
type Copy struct {
	Digest  string    `json:"digest"`
	TakenAt time.Time `json:"taken_at"`
	// Whole says that the sandbox hasn't run since. Any other copy is a checkpoint, for failover alone.
	Whole bool `json:"whole,omitempty"`
	// Needs is zero if it holds no memory.
	Needs   Platform `json:"needs,omitzero"`
	Holders []string `json:"holders"`
}

// Whole reports whether the first of the sandbox's copies has all that the sandbox does.
func (s Sandbox) Whole() bool { return len(s.Copies) > 0 && s.Copies[0].Whole }

// Resting reports whether the sandbox is meant to have no machine.
func (s Sandbox) Resting() bool {
	return s.Status == warren.SandboxStopped || s.Status == warren.SandboxFailed
}

// SuspendedMessage begins the status message of a sandbox that its node paused as it shut down,
// until it is ready again or its user stops it. Records hold it, so it can't be reworded.
const SuspendedMessage = "it was paused for its node's shutdown, and is to run again"

// Suspended reports whether the sandbox is such a one, and at rest. Whichever node has it next resumes
// it, and until then it is not deleted for having been stopped.
func (s Sandbox) Suspended() bool {
	return s.Resting() && strings.HasPrefix(s.StatusMessage, SuspendedMessage)
}

// Lull makes a sandbox suspended again if it was being resumed, and hasn't run yet.
func (s *Sandbox) Lull() {
	if s.Status == warren.SandboxProvisioning && s.StatusMessage == SuspendedMessage && s.Whole() {
		s.Status, s.StoppedAt = warren.SandboxStopped, new(time.Now().UTC())
	}
}

// Shown is its status as users see it, to whom a move is no stop.
func (s Sandbox) Shown() warren.SandboxStatus {
	if s.Leaving {
		return warren.SandboxProvisioning
	}
	if s.Stalled() {
		return warren.SandboxUnreachable
	}
	return s.Status
}

// Needs is what its next start depends on.
func (s Sandbox) Needs() Platform {
	if s.Saved == "" || !s.Whole() {
		return Platform{}
	}
	return s.Copies[0].Needs
}

// Outrun notes that the sandbox is about to get ahead of its copies.
func (s *Sandbox) Outrun() {
	if s.FailoverCheckpointSeconds == 0 {
		s.Copies = nil
	} else if s.Whole() {
		s.Copies[0].Whole = false
	}
}

// HandTo gives the sandbox to a node, which takes it up from its first copy, or with
// none from its snapshot. One that was paused to be moved runs again there.
func (s *Sandbox) HandTo(node string) {
	s.Node, s.Arriving = node, len(s.Copies) > 0
	if s.Epoch++; s.Leaving {
		s.Status, s.StatusMessage, s.StoppedAt, s.Leaving = warren.SandboxProvisioning, "", nil, false
	}
}

// FailOver is [Sandbox.HandTo] from a checkpoint, and records what that loses.
func (s *Sandbox) FailOver(node string, checkpoint Copy) {
	s.LastFailover = warren.Failover{At: time.Now().UTC(), FromNode: s.Node, CheckpointAt: checkpoint.TakenAt}
	checkpoint.Whole = true
	s.Copies, s.Saved, s.Paused = []Copy{checkpoint}, "", checkpoint.Needs.VMM != ""
	if s.Paused {
		s.Saved = checkpoint.Digest
	}
	s.Leaving, s.Pausing = s.Leaving || !s.Resting(), false
	s.HandTo(node)
}

// Empty reports whether the sandbox has no machine to come, and nothing of its own on any disk.
func (s Sandbox) Empty() bool { return s.Resting() && s.Replicas == 0 && s.Saved == "" && !s.Pausing }

// Unborn reports whether the sandbox is starting from its snapshot. Until its owner commits that it is ready, it has no effects.
func (s Sandbox) Unborn() bool {
	return s.Status == warren.SandboxProvisioning && s.Replicas == 0 && s.Saved == "" && !s.Pausing && !s.Restoring
}

// checkOwner is what keeps a sandbox from having two owners. One changes hands only if
// nothing of it runs, or if it is gated by a lease that has run out.
func (s *state) checkOwner(old, sb Sandbox) error {
	if old.ID == "" || old.Node == sb.Node {
		return nil
	}
	switch owner := s.nodes.rows[old.Node]; {
	case sb.Epoch <= old.Epoch:
		return errors.New("a sandbox changes hands only with a new epoch")
	case owner.Awaited():
		return warren.Errorf(warren.ErrConflict, "node %s has not joined the restored cluster; join it again, or remove it", old.Node)
	case old.Whole(), old.Empty(), old.Unborn(), owner.Lost && old.FailoverCheckpointSeconds > 0:
		return nil
	}
	return warren.Errorf(warren.ErrConflict, "sandbox %q may still be running on node %s", old.Name, old.Node)
}

// Rouse turns a suspended sandbox into one that is starting, if its owner's quota has room. In the
// commit that hands it over, that adds it to the node's load before the next one is placed.
func (c *Catalog) Rouse(sb *Sandbox) {
	roused := *sb
	roused.Status, roused.StatusMessage, roused.StoppedAt = warren.SandboxProvisioning, SuspendedMessage, nil
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	if sb.Suspended() && c.state.allowSandbox(*sb, roused) == nil {
		*sb = roused
	}
}

// HandOver commits [Sandbox.HandTo] and any further edits, unless the sandbox has changed hands or run since it was seen.
func (c *Catalog) HandOver(ctx context.Context, seen Sandbox, node string, edits ...func(*Sandbox)) (Sandbox, error) {
	return c.UpdateSandbox(ctx, seen.ID, func(sb *Sandbox) error {
		if sb.Epoch != seen.Epoch || sb.Status == warren.SandboxDeleting || !sb.Whole() && !sb.Empty() && !sb.Unborn() {
			return warren.Errorf(warren.ErrConflict, "sandbox %q was started, moved or deleted meanwhile", sb.Name)
		}
		if sb.Whole() && len(c.Present(sb.Copies[0].Holders)) == 0 {
			return warren.Errorf(warren.ErrUnavailable, "no node that is present has a copy of sandbox %q", sb.Name)
		}
		sb.HandTo(node)
		for _, edit := range edits {
			edit(sb)
		}
		return nil
	})
}

// SandboxesCopied returns those that have a copy.
func (c *Catalog) SandboxesCopied() []Sandbox {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.sandboxes.find(copied)
}

// Present returns those of the nodes that are neither lost nor removed.
func (c *Catalog) Present(nodes []string) []string {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return slices.DeleteFunc(slices.Clone(nodes), func(name string) bool { return name != c.node && !c.state.nodes.rows[name].Present() })
}

// Replicas is how many copies there should be: the highest setting of any node, and no more than there are nodes.
func (c *Catalog) Replicas(throwaway bool) int {
	if throwaway {
		return 1
	}
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	setting, nodes := 0, 0
	for _, n := range c.state.nodes.rows {
		if !n.Removed {
			setting, nodes = max(setting, n.Replicas), nodes+1
		}
	}
	return max(min(cmp.Or(setting, defaultReplicas), nodes), 1)
}

// ReplicasOf is [Catalog.Replicas] for a sandbox. One that can fail over needs a copy besides its owner's.
func (c *Catalog) ReplicasOf(sb Sandbox) int {
	if sb.FailoverCheckpointSeconds > 0 && c.Clustered() {
		return max(c.Replicas(false), 2)
	}
	return c.Replicas(sb.Throwaway || !sb.Persistent)
}

// Checkpoint returns the newest copy that would outlast the sandbox's owner.
func (c *Catalog) Checkpoint(sb Sandbox) (Copy, bool) {
	for _, held := range sb.Copies {
		if slices.ContainsFunc(c.Present(held.Holders), func(name string) bool { return name != sb.Node }) {
			return held, true
		}
	}
	return Copy{}, false
}
