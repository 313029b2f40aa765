package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// recheckEvery bounds how long [Catalog.Await] goes without asking.
const recheckEvery = 250 * time.Millisecond

// Change is one record, before and after a commit. Before is nil for a new
// record, and After for one that is gone. Neither may be edited.
type Change struct {
	Before, After any
	// By is the node that asked for it. It is empty where a node catches up by a
	// checkpoint, and one Change can then stand for many commits.
	By string
}

// Sides returns a change's records if they are of that type, with a zero one for a side that has none.
func Sides[T any](change Change) (before, after T, ok bool) {
	before, was := change.Before.(T)
	after, is := change.After.(T)
	return before, after, was || is
}

// audience is all who wait on the state machine.
type audience struct {
	mu       sync.Mutex
	watchers []*func(Change)
	// proposers has, by proposal, where its verdict goes.
	proposers map[string]chan error
	// heard is the index that every watcher has heard of, and moved is closed when it grows.
	heard uint64
	moved chan struct{}
	// skips counts the checkpoints that were loaded, each of which may hide a verdict.
	skips int
}

func (a *audience) tell(index uint64, p proposal, verdict error, changes []Change) {
	a.mu.Lock()
	watchers := a.watchers
	a.mu.Unlock()
	for _, change := range changes {
		change.By = p.By
		for _, watcher := range watchers {
			(*watcher)(change)
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if waiting := a.proposers[p.ID]; waiting != nil && !errors.Is(verdict, errOtherTerm) {
		waiting <- verdict
		delete(a.proposers, p.ID)
	}
	if a.heard = index; a.moved != nil {
		close(a.moved)
		a.moved = nil
	}
}

func (a *audience) watched() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.watchers) > 0
}

func (a *audience) skip(index uint64, changes []Change) {
	a.mu.Lock()
	a.skips++
	a.mu.Unlock()
	a.tell(index, proposal{}, nil, changes)
}

// expect returns where a proposal's verdict comes, and what says whether it may have been missed.
func (a *audience) expect(id string) (verdict <-chan error, missed func() bool, forget func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.proposers == nil {
		a.proposers = map[string]chan error{}
	}
	waiting, skips := make(chan error, 1), a.skips
	a.proposers[id] = waiting
	missed = func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.skips != skips
	}
	return waiting, missed, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.proposers, id)
	}
}

func (a *audience) next() <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.moved == nil {
		a.moved = make(chan struct{})
	}
	return a.moved
}

// Watch has each later change reported, in order, before whoever asked for it is
// answered. watcher may read the catalog. It must be quick, and change nothing there.
func (c *Catalog) Watch(watcher func(Change)) (stop func()) {
	a := &c.state.audience
	a.mu.Lock()
	defer a.mu.Unlock()
	a.watchers = append(slices.Clone(a.watchers), &watcher)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.watchers = slices.DeleteFunc(slices.Clone(a.watchers), func(w *func(Change)) bool { return w == &watcher })
	}
}

// Index grows with each commit that this node has applied, and its watchers have heard of.
func (c *Catalog) Index() uint64 {
	a := &c.state.audience
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.heard
}

// Reach returns once this node has all that another had at that [Catalog.Index].
func (c *Catalog) Reach(ctx context.Context, index uint64) error {
	var broken error
	err := c.Await(ctx, func() bool {
		broken = c.state.unreadable()
		return broken != nil || c.Index() >= index
	})
	return cmp.Or(err, broken)
}

// Await returns once done says so. It asks after each commit, and now and then.
func (c *Catalog) Await(ctx context.Context, done func() bool) error {
	for {
		moved := c.state.audience.next()
		if done() {
			return nil
		}
		select {
		case <-moved:
		case <-time.After(recheckEvery):
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-c.store.stopped.Done():
			return errClosed
		}
	}
}
