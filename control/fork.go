package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

const maxForks = 256

// ForkSandbox returns count ready clones of a sandbox as it is now, or leaves none.
func (c *Control) ForkSandbox(ctx context.Context, caller Caller, ref string, count int) ([]warren.Sandbox, error) {
	return c.forkFor(ctx, caller, ref, count, "")
}

// forkFor has the clones count as an interpreter's, if one is named.
func (c *Control) forkFor(ctx context.Context, caller Caller, ref string, count int, interpreterID string) (children []warren.Sandbox, err error) {
	parent, err := c.ownSandbox(caller, ref)
	if err != nil {
		return nil, err
	}
	if count < 1 || count > maxForks {
		return nil, warren.Invalidf("count", "count must be from 1 to %d", maxForks)
	}
	child := func(parent sandbox.Record) sandbox.Record {
		sb := childOf(parent)
		sb.InterpreterID = interpreterID
		return sb
	}
	record, err := c.catalog.Sandbox(parent.ID)
	if err := cmp.Or(err, c.catalog.Room(), c.catalog.Allows(child(record), count)); err != nil {
		return nil, err
	}
	records, err := c.node.Fork(ctx, parent, count, child)
	if err != nil {
		return nil, err
	}
	for _, sb := range records {
		children = append(children, c.view(sb))
	}
	return children, nil
}

func childOf(parent sandbox.Record) sandbox.Record {
	spec := parent.Spec
	// A fork of a fork replaces its parent's suffix, so that names don't grow.
	stem := parent.Name
	if before, _, found := strings.Cut(stem, "-fork-"); found && parent.ForkedFrom != "" {
		stem = before
	}
	// The suffix must fit in a hostname.
	spec.Name = stem[:min(len(stem), 49)] + "-fork-" + strings.ToLower(rand.Text()[:8])
	child := sandbox.New("", spec, parent.Node, parent.CreatedBy, time.Now().UTC())
	child.ForkedFrom = parent.ID
	child.Architecture = parent.Architecture
	child.AllocatedShape = parent.AllocatedShape
	return child
}
