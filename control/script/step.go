package script

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/worker"
)

const keyPurpose = "interpreter-states"

// keyOf returns what signs an interpreter's states. A worker gets it, so each user has their own.
func (s *Service) keyOf(i catalog.Interpreter) ([]byte, error) {
	for _, key := range s.catalog.SystemKeys(keyPurpose) {
		if secret, err := s.Gate.Vault.Unseal(key); key.ID == i.Key && err == nil {
			mac := hmac.New(sha256.New, secret)
			mac.Write([]byte(i.CreatedBy))
			return mac.Sum(nil), nil
		}
	}
	return nil, warren.Errorf(warren.ErrConflict, "the key that signs the state of interpreter %q can no longer be unsealed; bring back seal.key, or delete the interpreter", i.Name)
}

// step runs the script from one state to the next, and has no other effect.
func (s *Service) step(ctx context.Context, i catalog.Interpreter, before *saved, order Order) (*saved, error) {
	key, err := s.keyOf(i)
	if err != nil {
		return nil, err
	}
	step := worker.Step{
		State: before.state, Key: key, Tools: append(builtInTools(i.Capabilities), before.Tools...), Limits: limitsOf(i.Limits),
		Code: order.Code, Cancel: order.Cancel, Results: order.Results,
	}
	if before.state == nil {
		step.Setup = setupOf(i.Capabilities)
	}
	outcome, err := s.workers.Take(ctx, i.CreatedBy, step)
	after := *before
	if err == nil {
		after.state, after.Evaluation = outcome.State, outcome.Evaluation
		if before.state == nil {
			after.Declarations = outcome.Declarations + globalsOf(i.Capabilities)
		} else if order.Code != nil {
			after.Calls = 0
		}
		err = vet(before, &after, step)
	}
	why := &warren.ScriptError{Kind: warren.KindCrashed, Message: fmt.Sprint(err)}
	switch {
	case err == nil:
		return &after, nil
	case before.state == nil || order.Cancel:
		return nil, err
	case errors.Is(err, worker.ErrKilled):
		why = &warren.ScriptError{Kind: warren.KindTimeLimit, Message: fmt.Sprintf("the script ran for longer than the time limit of %s, and its worker was killed", step.Limits.Time)}
	case !errors.Is(err, worker.ErrCrashed):
		return nil, err
	}
	s.Log.Warn("a script lost its worker", "interpreter", i.ID, "error", err)
	return s.fail(ctx, i, before, why)
}

// fail returns a state whose evaluation has ended with that error.
func (s *Service) fail(ctx context.Context, i catalog.Interpreter, before *saved, why *warren.ScriptError) (*saved, error) {
	after := *before
	after.Evaluation = warren.Evaluation{Status: warren.EvaluationFailed}
	if before.waiting() {
		cancelled, err := s.step(ctx, i, before, Order{Cancel: true})
		if err != nil {
			return nil, err
		}
		after = *cancelled
	}
	after.Evaluation.Error = why
	return &after, nil
}

// callNumber returns 0 for what isn't a call's id.
func callNumber(id string) int {
	n, _ := strconv.Atoi(strings.TrimPrefix(id, "call-"))
	if id != fmt.Sprint("call-", n) {
		return 0
	}
	return n
}

// vet counts the new calls, and checks again what a worker under a script's control could lie about
// to get more than it was granted: which tools it calls, how often, and under whose approval.
func vet(before, after *saved, step worker.Step) error {
	e := &after.Evaluation
	e.Held, e.Running = nil, nil
	sound := len(after.state) > 0 && len(e.Pending) <= step.Limits.InFlight && after.waiting() == (len(e.Pending) > 0) &&
		slices.Contains([]warren.EvaluationStatus{warren.EvaluationDone, warren.EvaluationWaiting, warren.EvaluationFailed}, e.Status) &&
		(!step.Cancel || !after.waiting())
	last := 0
	for _, call := range e.Pending {
		n := callNumber(call.ID)
		old, known := before.open(call.ID)
		if sound = sound && n > last && call.ApprovalID == ""; known {
			answered := slices.ContainsFunc(step.Results, func(r warren.ToolResult) bool { return r.ID == call.ID })
			sound = sound && !answered && call.Name == old.Name && bytes.Equal(call.Args, old.Args)
		} else {
			granted := slices.ContainsFunc(step.Tools, func(t warren.Tool) bool { return t.Name == call.Name })
			sound, after.Issued, after.Calls = sound && granted && n > before.Issued && len(call.Args) <= step.Limits.OutputBytes, n, after.Calls+1
		}
		last = n
	}
	if !sound || after.Calls > step.Limits.Calls {
		return fmt.Errorf("%w: it reported calls that the script can't have made", worker.ErrCrashed)
	}
	return nil
}
