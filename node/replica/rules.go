package replica

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/warren-sandbox/warren/cluster/placement"
)

// turnWait is how long each node in line has to make a copy before the next tries too.
const turnWait = 30 * time.Second

var errShortage = errors.New("too few nodes could take a copy")

// reconcile audits this node's copies of a thing, and then does the node's part in making
// more of the newest. It reports whether the node holds any, or may.
func (r *Replicator) reconcile(ctx context.Context, id string) (held bool, err error) {
	items := r.kind.Items(id)
	if len(items) == 0 {
		r.forgetTurn(id)
		return false, nil
	}
	for _, item := range items {
		good, err := r.audit(ctx, item)
		if err != nil {
			return true, err
		}
		held = held || good
	}
	if pusher, ok := items[0].(Pusher); ok {
		r.forgetTurn(id)
		return held, r.pushMissing(ctx, pusher)
	}
	if !r.isTurn(items[0].Placement()) {
		return held, nil
	}
	return held, items[0].Fetch(ctx)
}

// audit makes the node's claim on an item true: it claims a copy that is good and not surplus, and no other.
func (r *Replicator) audit(ctx context.Context, item Item) (good bool, err error) {
	good, err = item.Verify(ctx)
	if err != nil {
		return false, err
	}
	if err := ctx.Err(); err != nil {
		// A check that was cut short says nothing of the copy.
		return false, err
	}
	err = item.UpdateHolders(ctx, func(p Placement) []string {
		holds := good && !r.isSurplus(p)
		if holds == slices.Contains(p.Holders, r.self) {
			return p.Holders
		}
		return r.withClaim(p.Holders, holds)
	})
	return good, err
}

// isSurplus reports whether enough nodes that come before this one hold an item.
func (r *Replicator) isSurplus(p Placement) bool {
	return !p.KeepsSurplus && r.storage().Surplus(r.self, p.ID, p.Owner, r.withClaim(p.Holders, true), p.Wanted)
}

// withClaim returns holders with or without this node, and without any that has been removed.
func (r *Replicator) withClaim(holders []string, holds bool) []string {
	holders = slices.DeleteFunc(slices.Clone(holders), func(name string) bool {
		return name == r.self && !holds || r.catalog.Member(name).Removed
	})
	if holds && !slices.Contains(holders, r.self) {
		holders = append(holders, r.self)
	}
	return holders
}

// isTurn reports whether this node should fetch a copy now.
func (r *Replicator) isTurn(p Placement) bool {
	storage := r.storage()
	if len(storage.Counted(p.Holders)) >= p.Wanted || len(r.catalog.Present(p.Holders)) == 0 {
		r.forgetTurn(p.ID)
		return false
	}
	turn := storage.Turn(r.self, p.ID, p.Holders, p.Wanted)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.shortSince[p.ID].IsZero() {
		r.shortSince[p.ID] = time.Now()
	}
	return turn >= 0 && time.Since(r.shortSince[p.ID]) >= time.Duration(turn)*turnWait
}

func (r *Replicator) forgetTurn(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.shortSince, id)
}

// pushMissing sends an item that this node owns to as many nodes as it lacks, and records them as holders.
func (r *Replicator) pushMissing(ctx context.Context, item Pusher) error {
	p := item.Placement()
	if p.Owner != r.self {
		return nil
	}
	storage := r.storage()
	if len(storage.Counted(p.Holders)) >= min(p.Wanted, len(storage.Lasting)) {
		return nil
	}
	lacks := func(node string) bool { return !slices.Contains(p.Holders, node) }
	if !slices.ContainsFunc(storage.Able, lacks) {
		return errShortage
	}
	if err := item.Fetch(ctx); err != nil {
		return err
	}
	added := r.Spread(ctx, p, item.Push)
	if len(added) == 0 {
		return errShortage
	}
	return item.UpdateHolders(ctx, func(now Placement) []string {
		holders := slices.Clone(now.Holders)
		for _, node := range added {
			if !slices.Contains(holders, node) {
				holders = append(holders, node)
			}
		}
		return holders
	})
}

// Spread pushes an item to the next nodes in line, until it has enough holders or there are no more to try.
// It returns the nodes that took it, and commits nothing, so it also serves an item that has no record yet.
func (r *Replicator) Spread(ctx context.Context, p Placement, push func(ctx context.Context, node string) error) (added []string) {
	// A node that has just come or gone matters here, so the view is a new one.
	storage := placement.StorageAmong(r.cluster.Candidates())
	missing := p.Wanted - len(storage.Counted(p.Holders))
	for _, node := range placement.Order(p.ID, storage.Able) {
		if len(added) >= missing {
			break
		}
		if slices.Contains(p.Holders, node) {
			continue
		}
		if err := push(ctx, node); err == nil {
			added = append(added, node)
		}
	}
	return added
}
