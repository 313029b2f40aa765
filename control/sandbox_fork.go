package control

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	maxForks = 256
	// forkMark comes before the random part of a fork's name.
	forkMark = "-fork-"
)

// Forks clones sandboxes that this node owns.
type Forks struct {
	catalog *catalog.Catalog
	node    forkNode

	sandboxFinder *sandboxFinder
	views         *sandboxViews
}

// forkNode is what [Forks] needs of this node.
type forkNode interface {
	Fork(ctx context.Context, parent sandbox.Record, count int, child func(parent sandbox.Record) sandbox.Record) ([]sandbox.Record, error)
}

// Create returns count ready clones of a sandbox as it is now, or leaves none.
func (f *Forks) Create(ctx context.Context, caller Caller, ref string, count int) ([]warren.Sandbox, error) {
	return f.forkFor(ctx, caller, ref, count, "")
}

// forkFor has the clones count as an interpreter's, if one is named.
func (f *Forks) forkFor(
	ctx context.Context, caller Caller, ref string, count int, interpreterID string,
) (children []warren.Sandbox, err error) {
	parent, err := f.sandboxFinder.findOwn(caller, ref)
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
	record, err := f.catalog.Sandbox(parent.ID)
	if err != nil {
		return nil, err
	}
	if err := f.catalog.Room(); err != nil {
		return nil, err
	}
	if err := f.catalog.Allows(child(record), count); err != nil {
		return nil, err
	}
	records, err := f.node.Fork(ctx, parent, count, child)
	if err != nil {
		return nil, err
	}
	for _, sb := range records {
		children = append(children, f.views.show(sb))
	}
	return children, nil
}

func childOf(parent sandbox.Record) sandbox.Record {
	spec := parent.Spec
	// A fork of a fork replaces its parent's suffix, so that names don't grow.
	stem := parent.Name
	if before, _, found := strings.Cut(stem, forkMark); found && parent.ForkedFrom != "" {
		stem = before
	}
	// The suffix must fit in a hostname.
	suffix := forkMark + strings.ToLower(rand.Text()[:8])
	spec.Name = stem[:min(len(stem), 49)] + suffix
	spec.Volumes = volumesOfFork(parent, suffix)
	child := sandbox.New("", spec, parent.Node, parent.CreatedBy, time.Now().UTC())
	child.ForkedFrom = parent.ID
	child.Architecture = parent.Architecture
	child.AllocatedShape = parent.AllocatedShape
	child.ReadVersions = parent.ReadVersions
	return child
}
