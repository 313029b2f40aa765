package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/sandbox"
)

// recheckEvery bounds how long [Catalog.Await] goes without asking.
const recheckEvery = 250 * time.Millisecond

// Change is one record, before and after a commit. Before is nil for a new
// record, and After for one that is gone. Neither may be edited.
type Change struct {
	Before, After any
	// By is the node that asked for it. It is empty where a node catches up by a
	// Raft snapshot, and one Change can then stand for many commits.
	By string
	// Event is what changed a sandbox. Only the node that asked knows it.
	Event sandbox.Event
}

// Sides returns a change's records if they are of that type, with a zero one for a side that has none.
func Sides[T any](change Change) (before, after T, ok bool) {
	before, was := change.Before.(T)
	after, is := change.After.(T)
	return before, after, was || is
}

// decoded returns a record as watchers see it.
func decoded(row any) any {
	if stored, ok := row.(StoredSandbox); ok {
		return stored.Record()
	}
	return row
}

// watchers are all who wait on the state machine.
type watchers struct {
	mu    sync.Mutex
	funcs []*func(Change)
	// proposers has this node's proposals that may yet be applied, by their IDs.
	proposers map[string]*proposer
	// appliedIndex is the index that every watcher has been told of, and applied is closed when it grows.
	appliedIndex uint64
	applied      chan struct{}
	// skips counts the Raft snapshots that were loaded, each of which may hide a verdict.
	skips int
	// journal has the changes that this node asked for.
	journal journal
}

// proposer is the one who waits for a proposal's verdict.
type proposer struct {
	term    uint64
	event   sandbox.Event
	verdict chan error
	// gaveUp says that it has returned [ErrInDoubt].
	gaveUp bool
}

// notify tells everyone of an entry that has been applied.
func (w *watchers) notify(index, term uint64, p proposal, verdict error, changes []Change) {
	w.mu.Lock()
	funcs, own := w.funcs, w.proposers[p.ID]
	w.mu.Unlock()
	for _, change := range changes {
		change.Before = decoded(change.Before)
		change.After = decoded(change.After)
		change.By = p.By
		if own != nil {
			change.Event = own.event
			w.journal.add(change)
		}
		for _, watcher := range funcs {
			(*watcher)(change)
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if own != nil && !errors.Is(verdict, errOtherTerm) {
		own.verdict <- verdict
		delete(w.proposers, p.ID)
		if own.gaveUp {
			go w.journal.flush()
		}
	}
	for id, other := range w.proposers {
		if other.gaveUp && other.term < term {
			// It counts only in its own term.
			delete(w.proposers, id)
		}
	}
	w.appliedIndex = index
	if w.applied != nil {
		close(w.applied)
		w.applied = nil
	}
}

func (w *watchers) any() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.funcs) > 0
}

// skip tells everyone of a Raft snapshot that has been loaded.
func (w *watchers) skip(index uint64, changes []Change) {
	w.mu.Lock()
	w.skips++
	w.mu.Unlock()
	w.notify(index, 0, proposal{}, nil, changes)
}

// expect returns where a proposal's verdict comes, and what says whether it may have been missed.
// The proposer ends by calling done with its outcome.
func (w *watchers) expect(p proposal, event sandbox.Event) (verdict <-chan error, missed func() bool, done func(error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.proposers == nil {
		w.proposers = map[string]*proposer{}
	}
	own := &proposer{term: p.Term, event: event, verdict: make(chan error, 1)}
	w.proposers[p.ID] = own
	skips := w.skips
	missed = func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.skips != skips
	}
	done = func(outcome error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		own.gaveUp = errors.Is(outcome, ErrInDoubt)
		if !own.gaveUp {
			delete(w.proposers, p.ID)
		}
	}
	return own.verdict, missed, done
}

func (w *watchers) next() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.applied == nil {
		w.applied = make(chan struct{})
	}
	return w.applied
}

// Watch has each later change reported, in order, before whoever asked for it is answered. watcher runs
// on Raft's goroutine. It may read the catalog, must be quick, and may change nothing there.
func (c *Catalog) Watch(watcher func(Change)) (stop func()) {
	w := &c.state.watchers
	w.mu.Lock()
	defer w.mu.Unlock()
	w.funcs = append(slices.Clone(w.funcs), &watcher)
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.funcs = slices.DeleteFunc(slices.Clone(w.funcs), func(f *func(Change)) bool { return f == &watcher })
	}
}

// Index grows with each commit that this node has applied, and told its watchers of.
func (c *Catalog) Index() uint64 {
	w := &c.state.watchers
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.appliedIndex
}

// WaitForIndex returns once this node has all that another had at that [Catalog.Index].
func (c *Catalog) WaitForIndex(ctx context.Context, index uint64) error {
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
		applied := c.state.watchers.next()
		if done() {
			return nil
		}
		select {
		case <-applied:
		case <-time.After(recheckEvery):
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-c.store.stopped.Done():
			return errClosed
		}
	}
}
