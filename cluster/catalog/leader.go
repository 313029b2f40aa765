package catalog

import (
	"context"
	"time"

	"github.com/hashicorp/raft"
)

// leadership is a stretch of time in which this node knows one leader, or none.
type leadership struct {
	leader string
	began  time.Time
	// ctx ends with it.
	ctx context.Context
	end context.CancelFunc
}

func (c *Catalog) followLeaders() {
	look := func() {
		_, id := c.raft.LeaderWithID()
		old := c.leadership.Load()
		if old != nil && old.leader == string(id) {
			return
		}
		now := &leadership{leader: string(id), began: time.Now()}
		now.ctx, now.end = context.WithCancel(c.store.stopped)
		c.leadership.Store(now)
		if old != nil {
			old.end()
		}
	}
	heard := make(chan raft.Observation, 1)
	c.raft.RegisterObserver(raft.NewObserver(heard, false, func(o *raft.Observation) bool {
		_, ok := o.Data.(raft.LeaderObservation)
		return ok
	}))
	look()
	go func() {
		for {
			select {
			case <-heard:
				look()
			case <-c.store.stopped.Done():
				return
			}
		}
	}()
}

// Leader names the leader that this node knows, if any. changed is closed when that no longer holds.
func (c *Catalog) Leader() (name string, changed <-chan struct{}) {
	r := c.leadership.Load()
	return r.leader, r.ctx.Done()
}

// Leading returns the term, if this node is the leader in it.
func (c *Catalog) Leading() (term uint64, ok bool) {
	term = c.raft.CurrentTerm()
	return term, c.raft.State() == raft.Leader && c.raft.CurrentTerm() == term
}

// A node's address is its name, so that the real one can change without Raft's knowing.
func server(name string) raft.Server {
	return raft.Server{ID: raft.ServerID(name), Address: raft.ServerAddress(name)}
}

// Servers has the nodes that are sent the log, and says which of them vote.
func (c *Catalog) Servers() map[string]bool {
	servers := map[string]bool{}
	for _, s := range c.raft.GetConfiguration().Configuration().Servers {
		servers[string(s.ID)] = s.Suffrage == raft.Voter
	}
	return servers
}

func (c *Catalog) alone() bool {
	servers := c.raft.GetConfiguration().Configuration().Servers
	return len(servers) == 1 && string(servers[0].ID) == c.node
}

// AddServer has a node sent the log, with or without a vote. Only the leader can do it.
func (c *Catalog) AddServer(name string, voter bool) error {
	s := server(name)
	switch votes := c.Servers()[name]; {
	case voter:
		return c.await(c.raft.AddVoter(s.ID, s.Address, 0, leaderWait))
	case votes:
		return c.await(c.raft.DemoteVoter(s.ID, 0, leaderWait))
	}
	return c.await(c.raft.AddNonvoter(s.ID, s.Address, 0, leaderWait))
}

// RemoveServer undoes [Catalog.AddServer].
func (c *Catalog) RemoveServer(name string) error {
	return c.await(c.raft.RemoveServer(raft.ServerID(name), 0, leaderWait))
}

// TransferLeadership makes another voter the leader.
func (c *Catalog) TransferLeadership(to string) error {
	s := server(to)
	return c.await(c.raft.LeadershipTransferToServer(s.ID, s.Address))
}
