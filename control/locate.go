package control

import (
	"context"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

func (c *Control) errUnreachable(sb sandbox.Record) error {
	class := warren.ErrUnavailable
	if _, safe := c.catalog.Checkpoint(sb); c.gone(sb) && !safe {
		class = warren.ErrConflict
	}
	return warren.Errorf(class, "sandbox %q can't be reached: %s", sb.Name, c.absence(sb))
}

// AwaitSandboxCopies returns a sandbox once it is replicated or runs, or as it is when ctx ends.
func (c *Control) AwaitSandboxCopies(ctx context.Context, caller Caller, id string) (warren.Sandbox, error) {
	_, _ = c.catalog.AwaitSandbox(ctx, id, func(sb sandbox.Record) bool {
		shown := c.view(sb)
		return shown.Replicated || shown.Status == warren.SandboxReady
	})
	return c.Sandbox(caller, id)
}

// Locate names the node that serves a sandbox's requests, or returns "" for this one. It waits out
// a move. A sandbox at rest changes hands if its owner doesn't answer, or can't start it
// when that is wanted. silent is a node that has just been found not to answer.
func (c *Control) Locate(ctx context.Context, id string, toStart bool, silent string) (string, error) {
	self := c.catalog.Self()
	if sb := c.catalog.PeekSandbox(id); sb.Node == self && self != silent && sb.Ready() {
		return "", nil
	}
	answers := func(sb sandbox.Record) bool { return sb.Node != silent && c.cluster.Answers(sb.Node) }
	sb, err := c.catalog.AwaitSandbox(ctx, id, func(sb sandbox.Record) bool { return !sb.Migrating() || !answers(sb) })
	if err != nil {
		return "", err
	}
	switch {
	case !answers(sb) && c.cluster.Movable(sb):
		_, err = c.cluster.Reschedule(ctx, sb, toStart)
	case sb.Node == self && toStart && sb.Resting() && sb.Portable() && c.catalog.Clustered() && c.shouldShed(sb):
		// If no other can take it, this node says why it can't.
		_, _ = c.cluster.Reschedule(ctx, sb, true)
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

func (c *Control) shouldShed(sb sandbox.Record) bool {
	self := c.cluster.Node(sb.Node)
	return self.Draining || c.node.Room(sb.Shape) != nil || self.Lacks(sb.Needs()) != ""
}

// Enterable returns the id of a sandbox that the caller can get inside.
func (c *Control) Enterable(caller Caller, ref string) (string, error) {
	sb, err := c.usableSandbox(caller, ref)
	return sb.ID, err
}
