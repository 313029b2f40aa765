package script

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/approval"
	"github.com/warren-sandbox/warren/interp"
)

// Order is what a caller wants of an interpreter: to evaluate Code, to cancel, or to take Results.
type Order struct {
	Code    *string             `json:"code,omitempty"`
	Cancel  bool                `json:"cancel,omitempty"`
	Results []warren.ToolResult `json:"results,omitempty"`
	// NoApprove is that of the caller's key. What it has left in the script could act at any time, so it holds from then on.
	NoApprove bool `json:"no_approve,omitempty"`
}

// turn is one step, from a record and its state to the next.
type turn struct {
	*Service
	run    *run
	record catalog.Interpreter
	before *saved
	// results are for the script, and approved has the held calls that may go ahead, with their approvals.
	results  []warren.ToolResult
	approved map[string]string
	// more says that there are results which didn't fit.
	more bool
}

// advance carries out an order, which may be empty, with all else that the script can now be told.
// Unless the catalog is in doubt, an error means that nothing was changed.
func (s *Service) advance(r *run, order Order) (err error) {
	t := &turn{Service: s, run: r, approved: map[string]string{}}
	if t.record, t.before, err = s.loadOwn(r); err != nil {
		return err
	}
	if err := t.take(order); err != nil {
		return err
	}
	t.record.NoApprove = t.record.NoApprove || order.NoApprove
	after := t.before
	if order.Cancel && !after.waiting() {
		return nil
	} else if !order.Cancel {
		if err := t.gather(); err != nil {
			return err
		}
	}
	if order.Code != nil || order.Cancel || len(t.results) > 0 {
		order.Results = t.results
		after, err = s.step(r.ctx, t.record, t.before, order)
		defer after.discard()
		if err != nil {
			return cmp.Or(interrupted(r), err)
		}
	}
	if order.Cancel {
		return t.commit(after, despiteQuota)
	}
	return t.commit(after, withinQuota)
}

func interrupted(r *run) error {
	if r.ctx.Err() != nil {
		return errMoved
	}
	return nil
}

// take checks an order, and keeps those of its results that are news.
func (t *turn) take(order Order) error {
	if order.Code != nil && t.before.waiting() {
		return warren.Errorf(warren.ErrConflict,
			"the last evaluation of interpreter %q still waits for its calls; answer them, or cancel it", t.record.Name)
	} else if order.Code != nil {
		return t.catalog.Room()
	}
	for _, result := range order.Results {
		call, open := t.before.open(result.ID)
		switch n := callNumber(result.ID); {
		case n < 1 || n > t.before.Issued:
			return warren.Invalidf("results", "the interpreter has made no call %.64q", result.ID)
		case !open:
		case builtIn(t.record, call.Name):
			return warren.Errorf(warren.ErrConflict, "%s calls %s, which the node answers itself", call.ID, call.Name)
		case slices.Contains(t.record.Held, call.ID):
			return warren.Errorf(warren.ErrConflict, "%s is held for approval, and can't be answered until it is pending", call.ID)
		default:
			t.results = append(t.results, result)
		}
	}
	return nil
}

// gather finds what has become of the calls that were started or held.
func (t *turn) gather() error {
	size := 0
	for _, call := range t.before.Evaluation.Pending {
		if slices.Contains(t.record.Held, call.ID) {
			if err := t.ask(call); err != nil {
				return err
			}
		} else if result, known := t.run.outcome(call.ID); result != nil && size >= maxResultsInStep {
			t.more = true
		} else if result != nil {
			t.results, size = append(t.results, *result), size+len(result.Value)
		} else if !known && slices.Contains(t.record.Started, call.ID) {
			t.results = append(t.results, interp.OutcomeUnknown(call.ID, call.Name))
		}
	}
	return nil
}

func (t *turn) ask(call warren.ToolCall) error {
	question, err := t.question(call)
	if err != nil {
		t.results = append(t.results, failed(call, err))
		return nil
	}
	a, err := t.Egress.Queue.AskForCall(t.run.ctx, question, call.ID)
	switch {
	case errors.Is(err, approval.ErrCrowded):
		why := call.Name + " was not called: " + err.Error()
		t.results = append(t.results, warren.ToolResult{ID: call.ID, Kind: warren.KindInFlightLimit, Error: why})
	case err != nil:
		return err
	case a.Status == warren.ApprovalDenied:
		why := call.Name + " was not called: approval " + a.ID + " was denied"
		t.results = append(t.results, warren.ToolResult{ID: call.ID, Kind: warren.KindDenied, Error: why})
	case a.Status == warren.ApprovalApproved:
		t.approved[call.ID] = a.ID
	}
	return nil
}

// plan sorts the open calls. It returns those that go ahead now, and whether any is newly held.
func (t *turn) plan(after *saved) (started, held []string, ahead []warren.ToolCall, asks bool) {
	for _, call := range after.Evaluation.Pending {
		_, old := t.before.open(call.ID)
		switch wasHeld := slices.Contains(t.record.Held, call.ID); {
		case wasHeld && t.approved[call.ID] == "", !old && t.needsApproval(call):
			held, asks = append(held, call.ID), asks || !old
			continue
		case wasHeld, !old:
			ahead = append(ahead, call)
		}
		if builtIn(t.record, call.Name) {
			started = append(started, call.ID)
		}
	}
	return started, held, ahead, asks
}

func (t *turn) commit(after *saved, rule quotaRule) (err error) {
	ctx, was := t.run.ctx, t.record
	started, held, ahead, asks := t.plan(after)
	state := kept{ref: was.State, holders: was.Holders}
	if after != t.before {
		if state, err = t.keep(ctx, was, after, rule); err != nil {
			return err
		}
		t.Faults.Pass("interpreter-stored")
	}
	_, err = t.catalog.UpdateInterpreter(catalog.WaitForOutcome(ctx), was.ID, func(i *catalog.Interpreter) error {
		if i.Node != t.self || i.State != was.State || !slices.Equal(i.Started, was.Started) || !slices.Equal(i.Held, was.Held) {
			return errMoved
		}
		i.Started = started
		i.Held = held
		i.Pending = len(after.Evaluation.Pending) - len(started) - len(held)
		if state.ref != was.State {
			i.NoApprove = was.NoApprove
			state.assignTo(i)
			i.UpdatedAt, i.Status = time.Now().UTC(), statusOf(after)
		}
		return nil
	})
	if errors.Is(err, warren.ErrOverQuota) {
		t.store.remove(was.ID, state.ref)
	}
	if errors.Is(err, catalog.ErrInDoubt) {
		// If it was made, the calls that it says were started must not be left open.
		t.kick(was.ID)
	}
	if err != nil {
		return err
	}
	t.run.forget(after)
	t.report(after, ahead)
	for _, call := range ahead {
		if builtIn(was, call.Name) {
			t.Faults.Pass("call-recorded")
			t.launch(call)
		}
	}
	// What this leaves is withdrawn by the next step.
	_ = t.Egress.Queue.Withdraw(ctx, was.ID, held)
	if asks || t.more {
		t.kick(was.ID)
	}
	if rule == despiteQuota {
		t.requestSweep()
	}
	return nil
}

func statusOf(s *saved) warren.InterpreterStatus {
	if s.waiting() {
		return warren.InterpreterWaiting
	}
	return warren.InterpreterIdle
}

func (t *turn) report(after *saved, ahead []warren.ToolCall) {
	for _, result := range t.results {
		call, _ := t.before.open(result.ID)
		if result.Kind == warren.KindOutcomeUnknown {
			t.Egress.RecordFor(t.record, warren.Event{Type: "call.outcome_unknown", Tool: call.Name, Message: call.ID})
		}
	}
	for _, call := range ahead {
		t.Egress.RecordFor(t.record, warren.Event{Type: "call.made", Tool: call.Name, ApprovalID: t.approved[call.ID], Message: call.ID})
	}
	if e := after.Evaluation; after != t.before && e.Error != nil {
		t.Egress.RecordFor(t.record, warren.Event{Type: "evaluation.failed", Message: string(e.Error.Kind)})
	} else if after != t.before && !after.waiting() {
		t.Egress.RecordFor(t.record, warren.Event{Type: "evaluation.done"})
	}
}
