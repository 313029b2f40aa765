package control

import (
	"context"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// gone reports whether a sandbox's node will never be back.
func (c *Control) gone(sb catalog.Sandbox) bool {
	owner := c.catalog.Member(sb.Node)
	return sb.Node != c.catalog.Node() && (owner.Name == "" || owner.Removed && owner.Lost)
}

// absence says what has become of a sandbox whose node doesn't answer.
func (c *Control) absence(sb catalog.Sandbox) string {
	checkpoint, safe := c.catalog.Checkpoint(sb)
	switch {
	case c.cluster.Movable(sb):
		return fmt.Sprintf("node %s doesn't answer, and the sandbox goes to another once one can take it", sb.Node)
	case safe && sb.FailoverCheckpointSeconds > 0:
		return fmt.Sprintf("node %s doesn't answer; once it is lost and another can take the sandbox, that goes back to its checkpoint of %s", sb.Node, checkpoint.TakenAt.Format(time.RFC3339))
	case c.gone(sb) && c.catalog.Member(sb.Node).Name == "":
		return fmt.Sprintf("node %s has the sandbox's files, and is not in the restored cluster; "+
			"start it with a new --join token, or run `warren cluster restore` in its data directory", sb.Node)
	case c.gone(sb):
		return fmt.Sprintf("node %s is no longer in the cluster, and no other has a copy of the sandbox; delete it", sb.Node)
	}
	return fmt.Sprintf("node %s doesn't answer, and no other has a copy of the sandbox; it comes back if the node does", sb.Node)
}

func (c *Control) errUnreachable(sb catalog.Sandbox) error {
	class := warren.ErrUnavailable
	if _, safe := c.catalog.Checkpoint(sb); c.gone(sb) && !safe {
		class = warren.ErrConflict
	}
	return warren.Errorf(class, "sandbox %q can't be reached: %s", sb.Name, c.absence(sb))
}

// Report adds to a sandbox what its record alone doesn't say: its copies, and whether its node is there.
func (c *Control) Report(shown warren.Sandbox) warren.Sandbox {
	sb, err := c.catalog.Sandbox(shown.ID)
	if err != nil {
		return shown
	}
	if sb.Whole() {
		shown.Replicas = len(c.catalog.Present(sb.Copies[0].Holders))
	} else if len(c.catalog.Present([]string{sb.Node})) == 0 {
		shown.Replicas = 0
	} else if sb.Saved != "" {
		// Even one that isn't persistent is on disk while it is paused.
		shown.Replicas = 1
	}
	settled := sb.Resting() && !sb.Pausing && !sb.Leaving && (sb.Whole() || !c.catalog.Clustered())
	shown.Replicated = sb.Empty() || settled && shown.Replicas >= c.catalog.ReplicasOf(sb)
	checkpoint, safe := c.catalog.Checkpoint(sb)
	if sb.FailoverCheckpointSeconds > 0 {
		shown.CheckpointAt = checkpoint.TakenAt
	}
	switch {
	case sb.Status == warren.SandboxDeleting:
	case c.cluster.Answers(sb.Node) && sb.Leaving:
		shown.Status, shown.StoppedAt, shown.Paused = sb.Shown(), nil, false
	case c.cluster.Answers(sb.Node) && sb.Stalled():
		shown.Status, shown.StatusMessage = sb.Shown(), sb.StatusMessage
	case c.cluster.Answers(sb.Node), sb.Resting() && !sb.Leaving && c.cluster.Movable(sb):
	case c.gone(sb) && !safe:
		shown.Status, shown.StatusMessage, shown.Paused = warren.SandboxFailed, c.absence(sb), false
	default:
		shown.Status, shown.StatusMessage = warren.SandboxUnreachable, c.absence(sb)
	}
	return shown
}

// AwaitSandboxCopies returns a sandbox once it is replicated or runs, or as it is when ctx ends.
func (c *Control) AwaitSandboxCopies(ctx context.Context, caller Caller, id string) (warren.Sandbox, error) {
	_, _ = c.catalog.AwaitSandbox(ctx, id, func(sb catalog.Sandbox) bool {
		shown := c.Report(sb.Sandbox)
		return shown.Replicated || shown.Status == warren.SandboxReady
	})
	return c.Sandbox(caller, id)
}

// Locate names the node that serves a sandbox's requests, or returns "" for this one. It waits out
// a move. A sandbox at rest changes hands if its owner doesn't answer, or can't start it
// when that is wanted. silent is a node that has just been found not to answer.
func (c *Control) Locate(ctx context.Context, id string, toStart bool, silent string) (string, error) {
	self := c.catalog.Node()
	if sb := c.catalog.PeekSandbox(id); sb.Node == self && self != silent && sb.Status == warren.SandboxReady && !sb.Leaving {
		return "", nil
	}
	answers := func(sb catalog.Sandbox) bool { return sb.Node != silent && c.cluster.Answers(sb.Node) }
	sb, err := c.catalog.AwaitSandbox(ctx, id, func(sb catalog.Sandbox) bool { return !sb.Leaving || !answers(sb) })
	if err != nil {
		return "", err
	}
	switch {
	case !answers(sb) && c.cluster.Movable(sb):
		_, err = c.cluster.Rehome(ctx, sb, toStart)
	case sb.Node == self && toStart && sb.Resting() && (sb.Whole() || sb.Empty()) && c.catalog.Clustered() && c.shouldShed(sb):
		// If no other can take it, this node says why it can't.
		_, _ = c.cluster.Rehome(ctx, sb, true)
	}
	switch sb, _ = c.catalog.Sandbox(id); {
	case sb.Node == self || sb.ID == "":
		return "", nil
	case answers(sb):
		return sb.Node, nil
	case err != nil:
		return "", warren.Errorf(warren.ErrUnavailable, "node %s doesn't answer, and sandbox %q can't go to another: %v", sb.Node, sb.Name, err)
	}
	return "", c.errUnreachable(sb)
}

func (c *Control) shouldShed(sb catalog.Sandbox) bool {
	self := c.cluster.Node(sb.Node)
	return self.Draining || c.node.Room(sb.Shape) != nil || self.Lacks(sb.Needs()) != ""
}

// Enterable returns the id of a sandbox that the caller can get inside.
func (c *Control) Enterable(caller Caller, ref string) (string, error) {
	sb, err := c.usableSandbox(caller, ref)
	return sb.ID, err
}
