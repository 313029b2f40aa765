package interp

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/interp/internal/quickjs"
)

// Interpreter is one script's world. It is safe for concurrent use, and has one evaluation at a time.
//
// A script that is stopped while it runs, by a context or for time or memory, has its variables put back
// to what they were when the evaluation began or, if that is later, when the interpreter was restored or forked.
type Interpreter struct {
	engine *Engine
	config Config
	tools  toolset

	// mu is held while the script runs, and not while it waits for Go tools.
	mu sync.Mutex
	// machine is nil once it is closed.
	machine    *quickjs.Machine
	checkpoint quickjs.Image
	// atCheckpoint says that the machine has not run since it was started from that.
	atCheckpoint bool
	ledger       ledger
	// interrupt is set while Eval or Resume is in progress.
	interrupt context.CancelFunc
}

// New returns an interpreter, which must be closed.
func (e *Engine) New(config Config) (*Interpreter, error) {
	tools, err := compileNew(config.Tools)
	if err != nil {
		return nil, err
	}
	in, err := e.start(config, tools, e.compiled.Fresh(), ledger{})
	if err != nil || config.Setup == "" {
		return in, err
	}
	in.tools = nil
	in.checkpoint = in.machine.Image(quickjs.Image{})
	in.ledger.Last.Waiting = true
	err = in.step(context.Background(), func() error { return in.machine.Begin(config.Setup, sourceName(0)) })
	if err == nil && in.ledger.Last.Error != nil {
		err = warren.Errorf(warren.ErrInvalid, "the setup failed: %w", in.ledger.Last.Error)
	}
	if err != nil {
		in.Close()
		return nil, err
	}
	in.tools = tools
	in.ledger.Last = progress{}
	return in, nil
}

func (e *Engine) start(config Config, tools toolset, image quickjs.Image, l ledger) (_ *Interpreter, err error) {
	in := &Interpreter{engine: e, config: config, tools: tools, ledger: l}
	if in.config.Limits, err = config.Limits.Resolve(); err != nil {
		return nil, err
	}
	if config.Record != nil {
		if err := checkKey(config.Key); err != nil {
			return nil, err
		}
	}
	if in.machine, err = e.compiled.Start(image, in.config.Limits.MemoryBytes); err != nil {
		return nil, err
	}
	// A fresh image is shared. Any other is the interpreter's own, and its storage serves later checkpoints.
	if !e.compiled.IsFresh(image) {
		in.checkpoint = image
		in.atCheckpoint = !l.Last.Waiting && slices.Equal(tools.names(), l.Granted)
	}
	if names := in.tools.names(); !slices.Equal(names, l.Granted) {
		in.machine.Host = in.hostOnly()
		in.ledger.Granted = names
		if err := in.machine.Grant(names); err != nil {
			in.Close()
			return nil, warren.Errorf(warren.ErrInvalid, "grant the tools: %w", stopped(err, in.config.Limits))
		}
		if l.Last.Waiting {
			in.checkpoint = in.machine.Image(image)
		}
	}
	return in, nil
}

// Eval runs code, whose value is that of its last expression. It returns when the code and its calls have
// ended, when it fails, or when it waits for nothing but Resume. If ctx ends first, the evaluation is cancelled.
func (in *Interpreter) Eval(ctx context.Context, code string) (Evaluation, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if err := in.ready(ctx); err != nil {
		return Evaluation{}, err
	}
	if in.ledger.Last.Waiting {
		return Evaluation{}, warren.Errorf(warren.ErrConflict, "the last evaluation still waits for its calls; answer them, or cancel it")
	}
	if !in.atCheckpoint {
		in.checkpoint = in.machine.Image(in.checkpoint)
	}
	in.atCheckpoint = false
	in.ledger.Evaluations++
	in.ledger.Last = progress{Waiting: true}
	return in.drive(ctx, func(ctx context.Context) error {
		return in.step(ctx, func() error { return in.machine.Begin(code, sourceName(in.ledger.Evaluations)) })
	})
}

// Resume answers calls, and goes on as Eval does. A call that is no longer open ignores its answer.
//
// Any call that a Go tool was making when the state was saved or forked, and that has no answer here,
// rejects as [warren.KindOutcomeUnknown]. So after a restore, call Resume even with no answers.
func (in *Interpreter) Resume(ctx context.Context, results ...Result) (Evaluation, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if err := in.ready(ctx); err != nil {
		return Evaluation{}, err
	}
	for _, r := range results {
		switch {
		case !in.ledger.hasIssued(r.ID):
			return Evaluation{}, warren.Invalidf("results", "the interpreter has made no call %.64q", r.ID)
		case len(r.Value) > 0 && !json.Valid(r.Value):
			return Evaluation{}, warren.Invalidf("results", "the value for %s is not JSON", r.ID)
		}
	}
	if !in.ledger.Last.Waiting {
		return in.ledger.Last.evaluation(in.tools), nil
	}
	results = slices.Clone(results)
	for _, c := range in.ledger.Last.Open {
		if c.Started {
			results = append(results, OutcomeUnknown(c.ID, c.Name))
		}
	}
	return in.drive(ctx, func(ctx context.Context) error { return in.answer(ctx, results) })
}

// OutcomeUnknown is the answer for a call that may or may not have been made.
func OutcomeUnknown(id, name string) Result {
	const text = "outcome unknown: %s was in flight when its host stopped or forked it, and may have had its effect"
	return Result{ID: id, Kind: warren.KindOutcomeUnknown, Error: fmt.Sprintf(text, name)}
}

// Cancel ends an evaluation that is waiting for Resume. Variables keep their values.
func (in *Interpreter) Cancel(ctx context.Context) (Evaluation, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if err := in.ready(ctx); err != nil {
		return Evaluation{}, err
	}
	if !in.ledger.Last.Waiting {
		return in.ledger.Last.evaluation(in.tools), nil
	}
	return in.drive(ctx, func(context.Context) error { return in.abandon() })
}

func (in *Interpreter) abandon() error {
	in.ledger.Last.Error = stopped(context.Canceled, in.config.Limits)
	return in.end()
}

// Last returns the latest evaluation. Before the first, it is done and empty.
func (in *Interpreter) Last() Evaluation {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.ledger.Last.evaluation(in.tools)
}

// Fork returns a copy with a config of its own. Each has the pending calls, and gets its own answers.
func (in *Interpreter) Fork(config Config) (*Interpreter, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.machine == nil {
		return nil, errClosed
	}
	tools, err := compile(config.Tools)
	if err != nil {
		return nil, err
	}
	return in.engine.start(config, tools, in.machine.Image(quickjs.Image{}), in.ledger.clone())
}

// Close frees the interpreter, once the script stops running.
func (in *Interpreter) Close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closeLocked()
}

func (in *Interpreter) closeLocked() {
	if in.interrupt != nil {
		in.interrupt()
	}
	if in.machine != nil {
		in.machine.Close()
	}
	in.machine = nil
	in.checkpoint = quickjs.Image{}
}

var errClosed = warren.Errorf(warren.ErrConflict, "the interpreter is closed")

func (in *Interpreter) ready(ctx context.Context) error {
	switch {
	case in.machine == nil:
		return errClosed
	case in.interrupt != nil:
		return warren.Errorf(warren.ErrConflict, "an evaluation is in progress")
	}
	return ctx.Err()
}
