package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// rememberFor is far longer than a request can be on its way.
const rememberFor = 5 * time.Minute

// What one node can ask of another.
const (
	askCommit  = "commit"
	askRead    = "read"
	askBarrier = "barrier"
	askTerm    = "term"
)

// Request is what one node's catalog asks of another's.
type Request struct {
	Kind     string          `json:"kind"`
	Proposal proposal        `json:"proposal,omitzero"`
	Command  json.RawMessage `json:"command,omitempty"`
}

// Answer is the reply to a [Request].
type Answer struct {
	// Declined says that nothing was done, since the node doesn't lead. Full says why, if that is its disk.
	Declined bool `json:"declined,omitempty"`
	Full     bool `json:"full,omitempty"`
	// TooNew is why it declined a command that it can't read.
	TooNew string `json:"too_new,omitempty"`
	// InDoubt says that the command is in the log, and may yet be committed or dropped.
	InDoubt bool   `json:"in_doubt,omitempty"`
	Index   uint64 `json:"index,omitempty"`
	Term    uint64 `json:"term,omitempty"`
	// Verdict is for a node that misses its own, and Stale says that it was a lost compare-and-set.
	Verdict string `json:"verdict,omitempty"`
	Stale   bool   `json:"stale,omitempty"`
}

// takenProposals lets a proposal be sent twice and committed once. Each is good for
// one term, and so for one leader, whose memory is therefore enough.
type takenProposals struct {
	mu sync.Mutex
	// Every rememberFor, the recent ones become the older ones.
	recent, older map[proposal]func() Answer
	turned        time.Time
}

func (t *takenProposals) once(p proposal, commit func() Answer) Answer {
	t.mu.Lock()
	if time.Since(t.turned) > rememberFor {
		t.recent, t.older, t.turned = map[proposal]func() Answer{}, t.recent, time.Now()
	}
	answer := t.recent[p]
	if answer == nil {
		answer = t.older[p]
	}
	if answer == nil {
		answer = sync.OnceValue(commit)
		t.recent[p] = answer
	}
	t.mu.Unlock()
	a := answer()
	if a.Declined {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.recent, p)
		delete(t.older, p)
	}
	return a
}

// Answer serves another node's [Config.Ask].
func (c *Catalog) Answer(ctx context.Context, r Request) Answer {
	term, leading := c.Leading()
	switch {
	case r.Kind == askTerm:
		return Answer{Term: c.raft.CurrentTerm()}
	case !leading, c.state.unreadable() != nil:
		return Answer{Declined: true}
	case r.Kind == askCommit && r.Proposal.Term != term:
		return Answer{Declined: true}
	case r.Kind == askCommit && r.Proposal.By == c.node:
		return c.commit(r.Command)
	case r.Kind == askCommit:
		// Once in the log, it would stop every node of this release.
		if err := decode("the change", r.Command, &command{}); err != nil {
			return Answer{Declined: true, TooNew: err.Error()}
		}
		return c.taken.once(r.Proposal, func() Answer { return c.commit(r.Command) })
	case r.Kind == askBarrier:
		if err := c.await(c.raft.Barrier(leaderWait)); err != nil {
			return Answer{Declined: true, Full: isFull(err)}
		}
		c.spreadCommits()
		return Answer{Index: c.Index(), Term: term}
	}
	index, err := c.Confirm(ctx)
	return Answer{Declined: err != nil, Index: index}
}

func (c *Catalog) commit(data []byte) Answer {
	release, err := c.claimRoom(data)
	if err != nil {
		return Answer{Declined: true, Full: true}
	}
	defer release()
	applied := c.raft.Apply(data, leaderWait)
	switch err := c.await(applied); {
	case isFull(err):
		return Answer{Declined: true, Full: true}
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrEnqueueTimeout), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return Answer{Declined: true}
	case err != nil:
		return Answer{InDoubt: true}
	}
	c.spreadCommits()
	verdict, _ := applied.Response().(error)
	a := Answer{Index: applied.Index(), Declined: errors.Is(verdict, errOtherTerm), Stale: errors.Is(verdict, errStale)}
	if verdict != nil {
		a.Verdict = verdict.Error()
	}
	return a
}

// spreadCommits sends an empty entry. Followers hear of a commit with the next entry, and
// otherwise only after Raft's commit timeout.
func (c *Catalog) spreadCommits() {
	if !c.alone() {
		c.nudge.join(func() (uint64, error) { return 0, c.await(c.raft.Barrier(leaderWait)) })
	}
}

// Confirm returns an index that covers every commit so far, if a majority of the
// voters still take this node for the leader.
func (c *Catalog) Confirm(ctx context.Context) (uint64, error) {
	return c.confirms.join(func() (uint64, error) {
		term, leading := c.Leading()
		if !leading {
			return 0, raft.ErrNotLeader
		}
		if c.settled.Load() != term {
			if err := c.await(c.raft.Barrier(leaderWait)); err != nil {
				return 0, err
			}
			c.settled.Store(term)
		}
		index, err := c.lastCommand()
		if err != nil {
			return index, err
		}
		return index, c.verifyLeadership(term, "")
	}).wait(ctx)
}

// lastCommand finds the newest committed entry that the state machine is given.
func (c *Catalog) lastCommand() (uint64, error) {
	index := c.raft.CommitIndex()
	for applied := c.Index(); index > applied; index-- {
		var entry raft.Log
		if err := c.store.GetLog(index, &entry); errors.Is(err, raft.ErrLogNotFound) {
			break
		} else if err != nil || entry.Type == raft.LogCommand {
			return index, err
		}
	}
	return c.Index(), nil
}

// QuorumWithout reports whether a majority of the other voters answer now.
func (c *Catalog) QuorumWithout(name string) bool {
	return c.verifyLeadership(c.raft.CurrentTerm(), name) == nil
}

// verifyLeadership asks the voters for their terms. Raft's own VerifyLeader also counts nodes that have no vote.
func (c *Catalog) verifyLeadership(term uint64, except string) error {
	// A request that is cancelled costs its connection, so the slower ones are left to end.
	loyal, voters := make(chan bool, len(c.Servers())+1), 0
	for name, votes := range c.Servers() {
		if !votes || name == except {
			continue
		}
		voters++
		go func() {
			ctx, cancel := context.WithTimeout(c.store.stopped, 2*heartbeat)
			defer cancel()
			a, err := c.ask(ctx, name, Request{Kind: askTerm})
			loyal <- err == nil && a.Term <= term
		}()
	}
	for answered, agreed := 0, 0; answered < voters; answered++ {
		if <-loyal {
			agreed++
		}
		if agreed > voters/2 {
			return nil
		}
	}
	return raft.ErrLeadershipLost
}

func (c *Catalog) ask(ctx context.Context, node string, r Request) (Answer, error) {
	if node == c.node {
		return c.Answer(ctx, r), nil
	} else if c.cfg.Ask == nil {
		return Answer{Declined: true}, ErrNoQuorum
	}
	return c.cfg.Ask(ctx, node, r)
}
