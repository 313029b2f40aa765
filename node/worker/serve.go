package worker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/interp"
)

// name is the first of a worker's arguments. The engine and the pool's directory follow.
const name = "warren-js-worker"

// Serve returns at once unless a [Pool] started this process, and otherwise never. Call it first in main.
func Serve() {
	if len(os.Args) != 3 || os.Args[0] != name {
		return
	}
	engine, err := load(os.Args[1], filepath.Join(os.Args[2], cacheDir))
	if err == nil {
		err = confine(filepath.Join(os.Args[2], rootDir))
	}
	if err != nil {
		_ = send(os.Stdout, reply{Refusal: err.Error()}, nil)
		os.Exit(1)
	}
	jobs := make(chan *job)
	go func() {
		for {
			j := &job{}
			// This ends a script that is running, too, when the node has gone.
			if err := receive(os.Stdin, &j.Step, &j.state); err != nil {
				os.Exit(0)
			}
			jobs <- j
		}
	}()
	// The first reply says that it is ready.
	var r reply
	var state []byte
	for {
		if err := send(os.Stdout, r, section(state)); err != nil {
			os.Exit(1)
		}
		r, state = answer(engine, <-jobs)
	}
}

// answer takes a step, and returns the reply and the next state.
func answer(engine *interp.Engine, j *job) (reply, []byte) {
	outcome, state, err := take(engine, j)
	if err == nil {
		return reply{Outcome: outcome}, state
	}
	r := reply{Refusal: err.Error()}
	if e, ok := errors.AsType[*warren.Error](err); ok {
		r.Field = e.Field
	}
	return r, state
}

type job struct {
	Step
	state bytes.Buffer
}

func load(path, cache string) (*interp.Engine, error) {
	wasm, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if engine, err := interp.Load(context.Background(), wasm, cache); err == nil {
		return engine, nil
	}
	// The cache may be damaged, or on a full disk.
	_ = os.RemoveAll(cache)
	return interp.Load(context.Background(), wasm, "")
}

func take(engine *interp.Engine, step *job) (o Outcome, state []byte, err error) {
	config := interp.Config{Key: step.Key, Limits: step.Limits, Setup: step.Setup}
	for _, t := range step.Tools {
		config.Tools = append(config.Tools, interp.Tool{
			Name: t.Name, Description: t.Description, InputSchema: t.InputSchema, OutputSchema: t.OutputSchema,
		})
	}
	var in *interp.Interpreter
	if step.state.Len() > 0 {
		in, err = engine.Restore(step.state.Bytes(), config)
	} else {
		o.Declarations, err = interp.Declarations(config.Tools)
		if err != nil {
			return o, nil, err
		}
		in, err = engine.New(config)
	}
	if err != nil {
		return o, nil, err
	}
	defer in.Close()
	ctx := context.Background()
	switch {
	case step.Code != nil:
		o.Evaluation, err = in.Eval(ctx, *step.Code)
	case step.Cancel:
		o.Evaluation, err = in.Cancel(ctx)
	default:
		o.Evaluation, err = in.Resume(ctx, step.Results...)
	}
	if err != nil {
		return o, nil, fmt.Errorf("run the script: %w", err)
	}
	state, err = in.Save()
	return o, state, err
}
