package control

import (
	"context"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/sandbox"
)

// Guests gives callers the agent and the console of a sandbox that this node owns.
type Guests struct {
	catalog *catalog.Catalog
	node    guestNode
	endings *endings

	sandboxFinder *sandboxFinder
}

// guestNode is what [Guests] needs of this node.
type guestNode interface {
	UseIf(ctx context.Context, id string, mayWake func(sandbox.Record) error) (agent *client.Client, release func(), err error)
	Console(id string, offset int64) (data []byte, next int64, err error)
}

// CheckAccess returns the id of a sandbox that the caller can get inside.
func (g *Guests) CheckAccess(caller Caller, ref string) (string, error) {
	sb, err := g.sandboxFinder.findUsable(caller, ref)
	return sb.ID, err
}

// Use wakes a sandbox, and keeps it awake until release. It returns the
// guest's agent, and the settings that commands start from.
func (g *Guests) Use(ctx context.Context, caller Caller, ref string) (_ *client.Client, _ warren.RunConfig, release func(), _ error) {
	sb, err := g.sandboxFinder.findUsable(caller, ref)
	if err != nil {
		return nil, warren.RunConfig{}, nil, err
	}
	in, err := g.enter(ctx, sb.ID, func(sandbox.Record) error { return nil })
	return in.Guest, in.Run, in.Release, err
}

func (g *Guests) enter(ctx context.Context, id string, mayWake func(sandbox.Record) error) (Inside, error) {
	record, err := g.catalog.Sandbox(id)
	if err != nil {
		return Inside{}, err
	}
	snapshot, _ := g.catalog.Snapshot(record.SnapshotID)
	agent, release, err := g.node.UseIf(ctx, id, mayWake)
	if err != nil {
		return Inside{}, err
	}
	return Inside{
		Guest: agent.WithEndings(g.endings.of(id).Load), Run: outbound.RunConfigOf(record, snapshot),
		SnapshotName: snapshot.Name, Release: release,
	}, nil
}

// Console returns what a sandbox's console has shown from offset on, and the next offset.
func (g *Guests) Console(caller Caller, ref string, offset int64) ([]byte, int64, error) {
	sb, err := g.sandboxFinder.findUsable(caller, ref)
	if err != nil {
		return nil, 0, err
	}
	return g.node.Console(sb.ID, offset)
}
