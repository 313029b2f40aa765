package control

import (
	"cmp"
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
	addresses     *Addresses
}

// forkNode is what [Forks] needs of this node.
type forkNode interface {
	Fork(ctx context.Context, parent sandbox.Record, count int, child func(parent sandbox.Record) sandbox.Record) ([]sandbox.Record, error)
}

// Create returns count ready clones of a sandbox as it is now, or leaves none.
func (f *Forks) Create(ctx context.Context, caller Caller, ref string, count int) ([]warren.Sandbox, error) {
	return f.fork(ctx, caller, ref, count, func(*sandbox.Record, sandbox.Record) {})
}

// CreateExposed is [Forks.Create] for clones that are reached by their addresses as their parent is, and time out as it does.
func (f *Forks) CreateExposed(ctx context.Context, caller Caller, ref string, count, timeoutSeconds int) ([]warren.Sandbox, error) {
	return f.fork(ctx, caller, ref, count, func(child *sandbox.Record, parent sandbox.Record) {
		child.Timeout = warren.Timeout{
			Action: cmp.Or(parent.Timeout.Action, warren.TimeoutDelete), Seconds: timeoutSeconds, AutoResume: parent.Timeout.AutoResume,
		}
		// It fails only for a key that has just been revoked, which is then to have no link.
		_ = f.addresses.expose(caller, child, &Exposure{Public: new(f.views.show(parent).PublicPorts)})
	})
}

// forkFor has the clones count as an interpreter's.
func (f *Forks) forkFor(ctx context.Context, caller Caller, ref string, count int, interpreterID string) ([]warren.Sandbox, error) {
	return f.fork(ctx, caller, ref, count, func(child *sandbox.Record, _ sandbox.Record) { child.InterpreterID = interpreterID })
}

// fork has adjust finish the record of each clone.
func (f *Forks) fork(
	ctx context.Context, caller Caller, ref string, count int, adjust func(child *sandbox.Record, parent sandbox.Record),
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
		adjust(&sb, parent)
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
