package catalog

import (
	"context"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/turn"
)

const (
	// leaderWait bounds how long anything waits for an election. A node that has
	// known no leader for that long refuses at once.
	leaderWait = 4 * time.Second
	retryEvery = 10 * time.Millisecond
)

// ErrNoQuorum is a [warren.ErrUnavailable]: nothing was changed.
var ErrNoQuorum = warren.Errorf(warren.ErrUnavailable,
	"the catalog can't take changes: this node can't reach a quorum of the cluster's voters; "+
		"running sandboxes carry on; try again, or through another node")

// Sync is a quorum read: once it returns nil, reads show every change that was acknowledged before it.
func (c *Catalog) Sync(ctx context.Context) error {
	if c.alone() {
		return nil
	}
	_, err := c.reads.join(func() (uint64, error) { return c.catchUp(c.store.stopped, askRead) }).wait(ctx)
	return err
}

// Barrier is [Catalog.Sync] that also settles every change that the leader has begun.
func (c *Catalog) Barrier(ctx context.Context) error {
	_, err := c.catchUp(ctx, askBarrier)
	return err
}

// catchUp returns the term of the leader that answered a barrier.
func (c *Catalog) catchUp(ctx context.Context, kind string) (term uint64, _ error) {
	for began := time.Now(); ; time.Sleep(retryEvery) {
		r, err := c.leader(ctx, began)
		if err != nil {
			return 0, err
		}
		a, err := c.askLeader(r, Request{Kind: kind})
		if a.Full {
			return 0, c.errFullLeader(r.leader)
		} else if err != nil || a.Declined {
			continue
		}
		bounded, cancel := context.WithTimeoutCause(ctx, leaderWait, ErrNoQuorum)
		defer cancel()
		return a.Term, c.WaitForIndex(bounded, a.Index)
	}
}

// leader waits for one, on behalf of work that began then.
func (c *Catalog) leader(ctx context.Context, began time.Time) (*leadership, error) {
	for {
		r, since := c.leadership.Load(), began
		if r.leader == "" && r.began.Before(since) && !c.alone() {
			since = r.began
		}
		left := leaderWait - time.Since(since)
		switch {
		case ctx.Err() != nil && c.store.stopped.Err() == nil:
			return nil, context.Cause(ctx)
		case c.store.stopped.Err() != nil:
			return nil, errClosed
		case c.state.unreadable() != nil:
			return nil, c.Unreadable()
		case left <= 0:
			return nil, ErrNoQuorum
		case r.leader != "":
			return r, nil
		}
		select {
		case <-r.ctx.Done():
		case <-ctx.Done():
		case <-time.After(left):
		}
	}
}

func (c *Catalog) askLeader(r *leadership, request Request) (Answer, error) {
	ctx, cancel := context.WithTimeout(r.ctx, leaderWait)
	defer cancel()
	return c.ask(ctx, r.leader, request)
}

func (c *Catalog) errFullLeader(leader string) error {
	if leader == c.node {
		return errFull()
	}
	return warren.Errorf(warren.ErrNoCapacity, "the data disk of node %s, which leads the cluster, is full; free space on it", leader)
}

// rounds runs work for many callers at once. Each gets a round that begins after it asks.
type rounds struct {
	running turn.Lock
	mu      sync.Mutex
	next    *round
}

type round struct {
	done  chan struct{}
	index uint64
	err   error
}

func (rs *rounds) join(work func() (uint64, error)) *round {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.next != nil {
		return rs.next
	}
	r := &round{done: make(chan struct{})}
	rs.next = r
	go func() {
		rs.running.Lock()
		defer rs.running.Unlock()
		rs.mu.Lock()
		rs.next = nil
		rs.mu.Unlock()
		r.index, r.err = work()
		close(r.done)
	}()
	return r
}

func (r *round) wait(ctx context.Context) (uint64, error) {
	select {
	case <-r.done:
		return r.index, r.err
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}
