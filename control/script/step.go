package script

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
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
		if secret, err := s.Egress.Vault.Unseal(key); key.ID == i.Key && err == nil {
			mac := hmac.New(sha256.New, secret)
			mac.Write([]byte(i.CreatedBy))
			return mac.Sum(nil), nil
		}
	}
	return nil, warren.Errorf(warren.ErrConflict,
		"the key that signs the state of interpreter %q can no longer be unsealed; bring back seal.key, or delete the interpreter",
		i.Name)
}

// step runs the script from a record's state, or with none from nothing, and has no other effect. What it returns must be discarded.
func (s *Service) step(ctx context.Context, i catalog.Interpreter, before *saved, order Order) (_ *saved, err error) {
	step := worker.Step{
		Tools: append(builtInTools(i.Capabilities), before.Tools...), Limits: limitsOf(i.Limits),
		Code: order.Code, Cancel: order.Cancel, Results: order.Results,
	}
	if step.Key, err = s.keyOf(i); err != nil {
		return nil, err
	}
	after, fresh := *before, i.State.Seq == 0
	if after.staged, err = s.store.stage(i.ID); err != nil {
		return nil, err
	}
	take := func(image *io.SectionReader) error {
		outcome, err := s.workers.Take(ctx, i.CreatedBy, step, image, after.staged)
		if err != nil {
			return explain(err)
		}
		after.Evaluation = outcome.Evaluation
		if fresh {
			after.Declarations = outcome.Declarations + globalsOf(i.Capabilities)
		} else if order.Code != nil {
			after.Calls = 0
		}
		return vet(before, &after, step)
	}
	if fresh {
		step.Setup = setupOf(i.Capabilities)
		err = take(nil)
	} else {
		err = s.obtain(ctx, i, take)
	}
	if err == nil {
		return &after, nil
	}
	after.discard()
	why := &warren.ScriptError{Kind: warren.KindCrashed, Message: err.Error()}
	switch {
	case fresh || order.Cancel:
		return nil, err
	case errors.Is(err, worker.ErrKilled):
		why.Kind = warren.KindTimeLimit
		why.Message = fmt.Sprintf("the script ran for longer than the time limit of %s, and its worker was killed", step.Limits.Time)
	case !errors.Is(err, worker.ErrCrashed):
		return nil, err
	}
	s.Log.Warn("a script lost its worker", "interpreter", i.ID, "error", err)
	return s.fail(ctx, i, before, why)
}

// fail is step for an evaluation that ends with that error.
func (s *Service) fail(ctx context.Context, i catalog.Interpreter, before *saved, why *warren.ScriptError) (after *saved, err error) {
	if before.waiting() {
		after, err = s.step(ctx, i, before, Order{Cancel: true})
	} else if after, err = s.restage(ctx, i, *before, i.ID); err == nil {
		after.Evaluation = warren.Evaluation{Status: warren.EvaluationFailed}
	}
	if err == nil {
		after.Evaluation.Error = why
	}
	return after, err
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
	sound := len(e.Pending) <= step.Limits.InFlight && after.waiting() == (len(e.Pending) > 0) &&
		slices.Contains([]warren.EvaluationStatus{warren.EvaluationDone, warren.EvaluationWaiting, warren.EvaluationFailed}, e.Status) &&
		(!step.Cancel || !after.waiting())
	last := 0
	for _, call := range e.Pending {
		n := callNumber(call.ID)
		old, known := before.open(call.ID)
		sound = sound && n > last && call.ApprovalID == ""
		if known {
			answered := slices.ContainsFunc(step.Results, func(r warren.ToolResult) bool { return r.ID == call.ID })
			sound = sound && !answered && call.Name == old.Name && bytes.Equal(call.Args, old.Args)
		} else {
			granted := slices.ContainsFunc(step.Tools, func(t warren.Tool) bool { return t.Name == call.Name })
			sound = sound && granted && n > before.Issued && len(call.Args) <= step.Limits.OutputBytes
			after.Issued = n
			after.Calls++
		}
		last = n
	}
	if !sound || after.Calls > step.Limits.Calls {
		return fmt.Errorf("%w: it reported calls that the script can't have made", worker.ErrCrashed)
	}
	return nil
}
