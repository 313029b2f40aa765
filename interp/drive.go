package interp

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
)

// drive takes a first step, and then one whenever Go tools return, until none is running.
func (in *Interpreter) drive(ctx context.Context, first func(context.Context) error) (Evaluation, error) {
	ctx, in.interrupt = context.WithCancel(ctx)
	defer func() {
		in.interrupt()
		in.interrupt = nil
	}()
	returned := make(chan Result)
	running := 0
	err := first(ctx)
	for err == nil {
		var started int
		started, err = in.startCalls(ctx, returned)
		if err != nil || !in.ledger.Last.Waiting || running+started == 0 {
			break
		}
		results := in.await(ctx, returned)
		running += started - len(results)
		switch {
		case in.machine == nil:
			err = errClosed
		case ctx.Err() != nil:
			err = ctx.Err()
		default:
			err = in.answer(ctx, results)
		}
	}
	// This isn't recorded, so a host that is shutting down leaves what a crash would.
	if ctx.Err() != nil && err != nil && in.machine != nil && in.ledger.Last.Waiting {
		abandonErr := in.abandon()
		err = cmp.Or(abandonErr, err)
	}
	return in.ledger.Last.evaluation(in.tools), err
}

// startCalls records the state, and then calls the Go tools that the last step asked for.
func (in *Interpreter) startCalls(ctx context.Context, returned chan<- Result) (int, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	var calls []*openCall
	for i := range in.ledger.Last.Open {
		if c := &in.ledger.Last.Open[i]; !c.Started && in.tools[c.Name].Call != nil {
			c.Started = true
			calls = append(calls, c)
		}
	}
	if in.config.Record != nil {
		if err := in.config.Record(ctx, in.save()); err != nil {
			for _, c := range calls {
				c.Started = false
			}
			return 0, fmt.Errorf("record the state: %w", err)
		}
	}
	for _, c := range calls {
		go func(t Tool, c openCall) {
			select {
			case returned <- t.answer(ctx, c):
			case <-ctx.Done():
			}
		}(in.tools[c.Name].Tool, *c)
	}
	return len(calls), nil
}

// await returns all the results that there are, once there is one.
func (in *Interpreter) await(ctx context.Context, returned <-chan Result) (results []Result) {
	in.mu.Unlock()
	defer in.mu.Lock()
	select {
	case r := <-returned:
		results = append(results, r)
	case <-ctx.Done():
		return nil
	}
	for {
		select {
		case r := <-returned:
			results = append(results, r)
		default:
			return results
		}
	}
}

func (t Tool) answer(ctx context.Context, c openCall) (r Result) {
	r.ID = c.ID
	// A script chooses the arguments, and must not be able to end the process with them.
	defer func() {
		if cause := recover(); cause != nil {
			r.Error = fmt.Sprintf("%s panicked: %v", t.Name, cause)
		}
	}()
	value, err := t.Call(ctx, json.RawMessage(c.Args))
	if err == nil {
		r.Value, err = json.Marshal(value)
	}
	if err != nil {
		r.Error = cmp.Or(err.Error(), t.Name+" failed")
	}
	return r
}
