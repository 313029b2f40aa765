package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/warren-sandbox/warren"
)

const interpreters = "/v1/interpreters"

// CreateInterpreter makes an interpreter. Other calls take its name or ID.
func (c *Client) CreateInterpreter(ctx context.Context, spec warren.InterpreterSpec) (warren.Interpreter, error) {
	return call[warren.Interpreter](ctx, c, http.MethodPost, interpreters, spec)
}

// Interpreter returns one interpreter.
func (c *Client) Interpreter(ctx context.Context, interpreter string) (warren.Interpreter, error) {
	return callItem[warren.Interpreter](ctx, c, http.MethodGet, interpreters, interpreter, "", nil)
}

// Interpreters lists interpreters, the newest first.
func (c *Client) Interpreters(ctx context.Context, f Filter) ([]warren.Interpreter, error) {
	return list[warren.Interpreter](ctx, c, interpreters, f.query())
}

// ForkInterpreter copies an interpreter as it is now, with its pending calls. name may be empty.
func (c *Client) ForkInterpreter(ctx context.Context, interpreter, name string) (warren.Interpreter, error) {
	return callItem[warren.Interpreter](ctx, c, http.MethodPost, interpreters, interpreter, "/fork", map[string]string{"name": name})
}

// DeleteInterpreter removes an interpreter. The sandboxes that it made stay.
func (c *Client) DeleteInterpreter(ctx context.Context, interpreter string) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, interpreters, interpreter, "", nil)
	return err
}

// Declarations returns TypeScript for all that an interpreter's scripts can call.
func (c *Client) Declarations(ctx context.Context, interpreter string) (string, error) {
	reply, err := callItem[struct {
		TypeScript string `json:"typescript"`
	}](ctx, c, http.MethodGet, interpreters, interpreter, "/declarations", nil)
	return reply.TypeScript, err
}

// Eval runs code. It returns when that has ended, has a call to answer, or waits only for approvals,
// and at the latest after ten minutes. A script's failure is in the evaluation, and is no error.
func (c *Client) Eval(ctx context.Context, interpreter, code string) (warren.Evaluation, error) {
	return c.evaluation(ctx, http.MethodPost, interpreter, "/eval", map[string]string{"code": code})
}

// BeginEval is [Client.Eval] that returns as soon as the script first waits for anything.
func (c *Client) BeginEval(ctx context.Context, interpreter, code string) (warren.Evaluation, error) {
	return c.evaluation(ctx, http.MethodPost, interpreter, "/eval?wait_seconds=0", map[string]string{"code": code})
}

// Resume answers pending calls, and returns as [Client.Eval] does. It is safe to repeat.
func (c *Client) Resume(ctx context.Context, interpreter string, results ...warren.ToolResult) (warren.Evaluation, error) {
	return c.evaluation(ctx, http.MethodPost, interpreter, "/resume", map[string]any{"results": results})
}

// CancelEvaluation ends an evaluation that is waiting.
func (c *Client) CancelEvaluation(ctx context.Context, interpreter string) (warren.Evaluation, error) {
	return c.evaluation(ctx, http.MethodPost, interpreter, "/cancel", nil)
}

// Evaluation returns an interpreter's latest evaluation. It waits up to wait for that to end or have a call to answer.
func (c *Client) Evaluation(ctx context.Context, interpreter string, wait time.Duration) (warren.Evaluation, error) {
	return c.evaluation(ctx, http.MethodGet, interpreter, fmt.Sprint("/evaluation?wait_seconds=", seconds(wait)), nil)
}

// WaitEvaluation returns the latest evaluation once it has ended or has a call to answer. It waits through
// approvals and restarts of the node. watch, unless it is nil, sees the evaluation every few seconds meanwhile.
func (c *Client) WaitEvaluation(ctx context.Context, interpreter string, watch func(warren.Evaluation)) (warren.Evaluation, error) {
	wait := time.Minute
	if watch != nil {
		wait = 2 * time.Second
	}
	for {
		e, err := c.Evaluation(ctx, interpreter, wait)
		switch {
		case errors.Is(err, warren.ErrUnavailable):
		case err != nil || e.Status != warren.EvaluationWaiting || len(e.Pending) > 0:
			return e, err
		case watch != nil:
			watch(e)
		}
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
			return warren.Evaluation{}, context.Cause(ctx)
		}
	}
}

func (c *Client) evaluation(ctx context.Context, method, interpreter, below string, in any) (warren.Evaluation, error) {
	return callItem[warren.Evaluation](ctx, c, method, interpreters, interpreter, below, in)
}
