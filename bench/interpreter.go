package bench

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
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
	// kindCalls grants tools.add.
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
	stateScript = `const rows = Array.from({length: %d}, (_, id) => ({id, name: "user " + id, tags: ["a", "b"]})); ` +
		`const find = (id) => rows[id].name; 0`
)

type comparison struct {
	what string
	trial
	want string
	// perRound is how many trials each side takes in a round.
	perRound int
	// most is the target for the median ratio of a pair of turns.
	most float64
}

// measureInterpreter compares package interp with quickjs-rs, which python must have.
func measureInterpreter(ctx context.Context, r *rig, m *Measure) (err error) {
	if exec.CommandContext(ctx, r.Python, "-c", "import quickjs_rs").Run() != nil {
		return skipped(r.Python + " has no quickjs-rs")
	}
	wasm, err := os.ReadFile(assets.EnginePath(r.AssetsDir))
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
	p, err := startPeer(ctx, r.Python)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.close()) }()
	own := func(t trial) (outcome, error) { return takeTrial(ctx, engine, t) }
	for _, c := range []comparison{
		{"A start", trial{kindStart, "", "6 * 7"}, "42", 40, 1},
		{"The CPU-bound script", trial{kindRun, "", cpuScript}, `"317811 709047 399916 58651 1698160"`, 5, 1},
		{"1,000 bridge calls", trial{kindCalls, "", callsScript}, "999000", 3, 1},
		{"A save and a restore", trial{kindRestore, fmt.Sprintf(stateScript, 1000), "find(999)"}, `"user 999"`, 40, 1},
		{"The same with 20 times the data", trial{kindRestore, fmt.Sprintf(stateScript, 20000), "find(999)"}, `"user 999"`, 8, 1},
	} {
		err = errors.Join(err, c.compare(m, r.Rounds, own, p.take))
	}
	return err
}

func (c comparison) compare(m *Measure, rounds int, own, peer func(trial) (outcome, error)) error {
	checked := func(side string, take func(trial) (outcome, error)) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			o, err := take(c.trial)
			if err == nil && string(o.Value) != c.want {
				err = fmt.Errorf("the value is %s, and should be %s", o.Value, c.want)
			}
			if err != nil {
				return 0, fmt.Errorf("%s in %s: %w", c.what, side, err)
			}
			return o.Took, nil
		}
	}
	times, err := inTurn(rounds*c.perRound, checked("Warren", own), checked("quickjs-rs", peer))
	if err != nil {
		return err
	}
	m.times(c.what, times[0]...)
	m.times(c.what+" in quickjs-rs", times[1]...)
	var ratios []float64
	for i, ours := range times[0] {
		ratios = append(ratios, float64(ours)/float64(times[1][i]))
	}
	m.atMost(c.what+" against quickjs-rs", median(ratios), c.most, ratio)
	return nil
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
