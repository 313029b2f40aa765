package interp

import (
	"cmp"
	"context"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/interp/internal/quickjs"
)

// step gives the script something to do, and runs it until it has nothing more.
func (in *Interpreter) step(ctx context.Context, give func() error) error {
	last := &in.ledger.Last
	began := time.Now()
	deadline := began.Add(in.config.Limits.Time - last.Spent)
	b := &bridge{ctx: ctx, deadline: deadline, limits: in.config.Limits, tools: in.tools, ledger: &in.ledger}
	in.machine.Host = b
	err := give()
	if err == nil {
		err = in.machine.Drain()
	}
	last.Spent += time.Since(began)
	switch {
	case err != nil:
		last.Error = stopped(err, in.config.Limits)
		return in.rollBack()
	case last.Error != nil:
	case len(last.Open) > 0:
		return nil
	case last.Result == "":
		last.Error = failure(warren.KindStalled, "the script awaits a promise that nothing can settle, as no call is in flight")
	}
	return in.end()
}

// answer settles the calls that are still open.
func (in *Interpreter) answer(ctx context.Context, results []Result) error {
	return in.step(ctx, func() error {
		for _, r := range results {
			wasOpen := in.ledger.Last.close(r.ID)
			if !wasOpen {
				continue
			}
			text := cmp.Or(string(r.Value), "null")
			if r.Error != "" {
				text = encodeFailure(cmp.Or(r.Kind, warren.KindToolFailed), r.Error)
			}
			if err := in.machine.Settle(r.ID, r.Error == "", text); err != nil {
				return err
			}
		}
		return nil
	})
}

// end ends the evaluation. Its open calls never settle.
func (in *Interpreter) end() error {
	if err := in.forget(); err != nil {
		return in.rollBack()
	}
	return nil
}

func (in *Interpreter) forget() error {
	in.ledger.Last.Waiting = false
	in.ledger.Last.Open = nil
	in.machine.Host = in.hostOnly()
	return in.machine.End()
}

// hostOnly is the bridge for work that the script has no part in. It admits no call.
func (in *Interpreter) hostOnly() quickjs.Host {
	deadline := time.Now().Add(max(in.config.Limits.Time, time.Second))
	return &bridge{ctx: context.Background(), deadline: deadline, limits: in.config.Limits, ledger: &in.ledger}
}

// rollBack replaces a machine that was stopped halfway through something, and ends the evaluation.
func (in *Interpreter) rollBack() error {
	machine, err := in.engine.compiled.Start(in.checkpoint, in.config.Limits.MemoryBytes+rollBackSlack)
	if err != nil {
		in.closeLocked()
		return err
	}
	in.machine.Close()
	in.machine = machine
	if err = in.forget(); err != nil {
		in.closeLocked()
	}
	machine.Limit(in.config.Limits.MemoryBytes)
	return err
}

// rollBackSlack lets a full machine forget its evaluation.
const rollBackSlack = 1 << 20
