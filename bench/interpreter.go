package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/interp"
)

// trial is what both sides do. Its kind says what is timed, until the code has given its value.
type trial struct {
	Kind  string `json:"kind"`
	Setup string `json:"setup"`
	Code  string `json:"code"`
}

// The kinds of trial.
const (
	// kindStart times the making of the interpreter too.
	kindStart = "start"
	kindRun   = "run"
	// kindCalls grants tools.double.
	kindCalls = "calls"
	// kindRestore saves the interpreter after the setup, and runs the code in a restored one.
	kindRestore = "restore"
)

type outcome struct {
	Value json.RawMessage `json:"value"`
	Took  time.Duration   `json:"took"`
}

//go:embed interp/cpu.js
var cpuScript string

const (
	// A number costs the peer a sixth of what a small object does.
	callsScript = `let sum = 0; for (let i = 0; i < 1000; i++) sum += await tools.double(i); sum`
	stateScript = `const rows = Array.from({length: %d}, (_, id) => ({id, name: "user " + id, tags: ["a", "b"]})); const find = (id) => rows[id].name; 0`
)

type comparison struct {
	what string
	trial
	want string
	// perRound is how many trials each side takes in a round.
	perRound int
	// most is the target for the median ratio of a pair of turns. With 0 there is none.
	most float64
}

// measureInterpreter compares package interp with quickjs-rs, which python must have.
func measureInterpreter(ctx context.Context, assetsDir, python string, rounds int) (err error) {
	wasm, err := os.ReadFile(assets.EnginePath(assetsDir))
	if errors.Is(err, os.ErrNotExist) {
		wasm, err = interp.Download(ctx)
	}
	if err != nil {
		return fmt.Errorf("get the engine: %w", err)
	}
	engine, err := interp.Load(ctx, wasm, "")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, engine.Close()) }()
	p, err := startPeer(ctx, python)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.close()) }()
	own := func(t trial) (outcome, error) { return takeTrial(ctx, engine, t) }
	for _, c := range []comparison{
		{"a start", trial{kindStart, "", "6 * 7"}, "42", 40, 1},
		{"the CPU-bound script", trial{kindRun, "", cpuScript}, `"317811 709047 399916 58651 1698160"`, 5, 1.5},
		{"1,000 bridge calls", trial{kindCalls, "", callsScript}, "999000", 3, 1},
		{"a save and a restore", trial{kindRestore, fmt.Sprintf(stateScript, 1000), "find(999)"}, `"user 999"`, 40, 1},
		{"the same with 20 times the data", trial{kindRestore, fmt.Sprintf(stateScript, 20000), "find(999)"}, `"user 999"`, 8, 0},
	} {
		err = errors.Join(err, c.compare(rounds, own, p.take))
	}
	return err
}

// compare has the sides take turns, so that both meet the same load.
func (c comparison) compare(rounds int, own, peer func(trial) (outcome, error)) error {
	sides := []struct {
		name  string
		take  func(trial) (outcome, error)
		times []time.Duration
	}{{name: "Warren", take: own}, {name: "quickjs-rs", take: peer}}
	for i := range 2 * (1 + rounds*c.perRound) {
		side := &sides[i%2]
		o, err := side.take(c.trial)
		if err == nil && string(o.Value) != c.want {
			err = fmt.Errorf("the value is %s, and should be %s", o.Value, c.want)
		}
		if err != nil {
			return fmt.Errorf("%s in %s: %w", c.what, side.name, err)
		}
		side.times = append(side.times, o.Took)
	}
	// The first of each is left out, as the peer compiles its engine then.
	ours, theirs := sides[0].times[1:], sides[1].times[1:]
	var ratios []float64
	for i := range ours {
		ratios = append(ratios, float64(ours[i])/float64(theirs[i]))
	}
	ratio := median(ratios)
	figures := fmt.Sprintf("%s: %.1f ms, and %.1f ms in quickjs-rs: %.2f times", c.what, median(ours).Seconds()*1000, median(theirs).Seconds()*1000, ratio)
	if c.most == 0 {
		fmt.Println("       ", figures)
		return nil
	}
	return verdict(ratio <= c.most, "%s; the target is up to %g", figures, c.most)
}

// takeTrial is the counterpart of take in interp/peer.py.
func takeTrial(ctx context.Context, engine *interp.Engine, t trial) (o outcome, err error) {
	config := interp.Config{Setup: t.Setup, Key: make([]byte, 32), Limits: interp.Limits{Time: time.Minute, Calls: 1000}}
	if t.Kind == kindCalls {
		config.Tools = []interp.Tool{{Name: "double", Call: double}}
	}
	began := time.Now()
	in, err := engine.New(config)
	if err != nil {
		return o, err
	}
	defer in.Close()
	if t.Kind != kindStart {
		began = time.Now()
	}
	if t.Kind == kindRestore {
		state, err := in.Save()
		if err != nil {
			return o, err
		}
		if in, err = engine.Restore(state, config); err != nil {
			return o, err
		}
		defer in.Close()
	}
	e, err := in.Eval(ctx, t.Code)
	if err == nil && e.Error != nil {
		err = e.Error
	}
	return outcome{e.Result, time.Since(began)}, err
}

func double(_ context.Context, args json.RawMessage) (any, error) {
	var n int
	err := json.Unmarshal(args, &n)
	return 2 * n, err
}
