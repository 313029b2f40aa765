package catalog

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

// doubtWait is how long a change whose leader has gone waits to learn what became of it.
const doubtWait = 8 * time.Second

// ErrInDoubt has no class, since a client must not take it for a refusal and send the request again.
var ErrInDoubt = errors.New("the cluster lost its quorum, or the node stopped, while the change was being committed, " +
	"so it may or may not have been made; look before you repeat it")

var errOtherTerm = errors.New("the command came too late")

// proposal is one try at committing a command. It counts only in its term, so once a
// later term has begun, a proposal that hasn't been applied never will be.
type proposal struct {
	ID   string `json:"id"`
	Term uint64 `json:"term"`
	By   string `json:"by"`
}

type (
	waitForOutcomeKey struct{}
	termKey           struct{}
)

// WaitForOutcome has changes under the context wait for their outcome until [Catalog.GiveUp].
// It is for work that undoes something when a change fails.
func WaitForOutcome(ctx context.Context) context.Context {
	return context.WithValue(ctx, waitForOutcomeKey{}, true)
}

// GiveUp has the changes under [WaitForOutcome] wait only a moment more, for a node that is stopping.
func (c *Catalog) GiveUp() { c.giveUp() }

// InTerm has changes under the context made in that term, or not at all.
func InTerm(ctx context.Context, term uint64) context.Context {
	return context.WithValue(ctx, termKey{}, term)
}

// propose commits cmd and returns the state machine's verdict. Once it has been sent, ctx
// no longer counts. Any error but [ErrInDoubt] means that nothing was changed.
func (c *Catalog) propose(ctx context.Context, cmd command) error {
	if err := c.checkRoom(cmd); err != nil {
		return err
	}
	if err := c.checkVersion(ctx, cmd); err != nil {
		return err
	}
	// Only the command that raises the cluster version brings a version of its own.
	cmd.Version = max(cmd.Version, c.Version())
	for began := time.Now(); ; time.Sleep(retryEvery) {
		r, err := c.leader(ctx, began)
		if err != nil {
			return err
		}
		cmd.Proposal = proposal{ID: rand.Text()[:13], Term: c.raft.CurrentTerm(), By: c.node}
		if only, ok := ctx.Value(termKey{}).(uint64); ok && only != cmd.Proposal.Term {
			return ErrNoQuorum
		}
		data, err := json.Marshal(cmd)
		if err != nil {
			return err
		}
		request := Request{Kind: askCommit, Proposal: cmd.Proposal, Command: data}
		err = c.try(r, request, cmd.event, ctx.Value(waitForOutcomeKey{}) != nil)
		if !errors.Is(err, errOtherTerm) {
			c.FlushJournal()
			return err
		}
	}
}

// try sees one proposal through. It returns errOtherTerm if that will never be applied.
func (c *Catalog) try(r *leadership, request Request, event sandbox.Event, waitsForOutcome bool) (outcome error) {
	verdict, missed, done := c.state.watchers.expect(request.Proposal, event)
	defer func() { done(outcome) }()
	a, err := c.askLeader(r, request)
	switch {
	case a.Full:
		return c.errFullLeader(r.leader)
	case a.TooNew != "":
		return warren.Errorf(warren.ErrConflict, "node %s, which leads the cluster, runs a release that is too old for this: %s",
			r.leader, a.TooNew)
	case a.Declined, errors.Is(err, warren.ErrUnavailable):
		return errOtherTerm
	}
	ctx, cancel := context.WithCancel(c.store.stopped)
	defer cancel()
	if waitsForOutcome {
		defer context.AfterFunc(c.patience, func() { time.AfterFunc(time.Second, cancel) })()
	} else {
		defer time.AfterFunc(doubtWait, cancel).Stop()
	}
	heardOr := func(otherwise error) error {
		select {
		case err := <-verdict:
			return err
		default:
			return otherwise
		}
	}
	for ; err != nil || a.InDoubt || a.Declined; a, err = c.askLeader(c.leadership.Load(), request) {
		term, unsettled := c.catchUp(ctx, askBarrier)
		switch later := unsettled == nil && term > request.Proposal.Term; {
		case len(verdict) > 0, ctx.Err() != nil, later && missed():
			return heardOr(ErrInDoubt)
		case later:
			return heardOr(errOtherTerm)
		}
		// The same leader may still be there, and takes a proposal only once.
		time.Sleep(10 * retryEvery)
	}
	if err := c.WaitForIndex(ctx, a.Index); err != nil {
		return cmp.Or(c.state.unreadable(), ErrInDoubt)
	}
	switch {
	case a.Stale:
		return errStale
	case a.Verdict != "":
		return heardOr(warren.Errorf(warren.ErrConflict, "%s", a.Verdict))
	}
	return nil
}
