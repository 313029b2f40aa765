// Package trial runs Warren's main job on a throw-away node, and reports on that, for `warren doctor --full`.
//
// It is implementation, and no part of Warren's Go API.
package trial

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/assets"
)

const (
	// stepLimit only ends a hang, so it suits a loaded machine that emulates its guests.
	stepLimit = 5 * time.Minute
	// bootLimit is shorter, because the node says more about a silent guest than a step's deadline does.
	bootLimit = 3 * time.Minute
)

var errInterrupted = errors.New("interrupted")

// Config says what to try.
type Config struct {
	// Program is the warren whose `serve` is the node.
	Program   string
	AssetsDir string
	// DataDir is the real node's, and need not exist. The trial works in a directory of its own there.
	DataDir string
	// VMM is the value of the node's --vmm.
	VMM string
	// Finished is called after each step.
	Finished func(Step)
}

// Step is one part of the job, and how it went.
type Step struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
	// Detail says what was checked. A step that failed has an Error instead.
	Detail string `json:"detail,omitempty"`
	Error  string `json:"error,omitempty"`
}

// Result is what a trial found. It holds none of the trial's keys.
type Result struct {
	// Driver is empty if the node never answered.
	Driver        string `json:"driver,omitempty"`
	DriverVersion string `json:"driver_version,omitempty"`
	// Steps go as far as the first that failed, and always end with the cleanup.
	Steps   []Step   `json:"steps,omitempty"`
	NodeLog []string `json:"node_log,omitempty"`
	// Consoles has the lines of each guest's, by its directory in the node's.
	Consoles map[string][]string `json:"consoles,omitempty"`
}

// Failed returns the first step that did.
func (r Result) Failed() (Step, bool) {
	for _, step := range r.Steps {
		if step.Error != "" {
			return step, true
		}
	}
	return Step{}, false
}

// trial is one run. Each of its parts is nil until the first step has made it.
type trial struct {
	Config
	result Result
	// abort fails the step in progress, with a cause.
	abort context.CancelCauseFunc

	workspace *workspace
	server    *server
	consoles  *consoles
	node      *node

	sandbox warren.Sandbox
	// state is what the sandbox holds, as [trial.readState] gives it.
	state string
}

// Run stops at the first step that fails, or when ctx ends, and then clears away all that it made. It needs root.
func Run(ctx context.Context, cfg Config) Result {
	t := &trial{Config: cfg}
	running, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abort(nil)
	t.abort = abort
	stop := context.AfterFunc(ctx, func() { abort(errInterrupted) })
	defer stop()

	for _, step := range []struct {
		name string
		do   func(context.Context) (detail string, _ error)
	}{
		{"node", t.start}, {"boot", t.boot}, {"create", t.create}, {"command", t.command}, {"egress", t.egress},
		{"fork", t.fork}, {"pause", t.pause}, {"resume", t.resume}, {"delete", t.delete},
	} {
		passed := t.take(running, step.name, step.do)
		if !passed {
			break
		}
	}
	t.take(context.WithoutCancel(ctx), "cleanup", t.cleanUp)
	return t.result
}

// take does a step and records it.
func (t *trial) take(ctx context.Context, name string, do func(context.Context) (string, error)) (passed bool) {
	ctx, cancel := context.WithTimeoutCause(ctx, stepLimit, fmt.Errorf("it didn't finish in %s", stepLimit))
	defer cancel()
	began := time.Now()
	detail, err := do(ctx)
	step := Step{Name: name, Seconds: float64(time.Since(began).Milliseconds()) / 1000}
	switch {
	case err == nil:
		step.Detail = detail
	case ctx.Err() != nil:
		step.Error = t.redact(context.Cause(ctx).Error())
	default:
		step.Error = t.redact(err.Error())
	}
	t.result.Steps = append(t.result.Steps, step)
	t.Finished(step)
	return err == nil
}

func (t *trial) start(ctx context.Context) (string, error) {
	a, err := assets.Load(t.AssetsDir)
	if err != nil {
		return "", err
	}
	if a.DefaultImage == "" {
		return "", errors.New("there is no default image to make a sandbox from; run `sudo warren setup`")
	}
	t.workspace, err = openWorkspace(ctx, t.DataDir)
	if err != nil {
		return "", err
	}
	t.server, err = startServer()
	if err != nil {
		return "", fmt.Errorf("start a server on loopback: %w", err)
	}
	t.consoles = watchConsoles(t.workspace.nodeDir())
	t.node, err = startNode(t.Config, t.workspace, t.server, a.DefaultImage, t.abort)
	if err != nil {
		return "", fmt.Errorf("start a node: %w", err)
	}
	facts, err := t.node.await(ctx)
	if err != nil {
		return "", err
	}
	t.result.Driver = facts.VMM
	t.result.DriverVersion = facts.VMMVersion
	detail := fmt.Sprintf("a throw-away node runs on %s %s, in %s", facts.VMM, facts.VMMVersion, t.workspace.dir)
	if t.workspace.hadLeftovers {
		detail += "; cleared away what an earlier run left there"
	}
	return detail, nil
}

func (t *trial) cleanUp(ctx context.Context) (string, error) {
	if t.node != nil {
		t.node.stop()
		t.result.NodeLog = t.lines(t.node.log())
	}
	if t.consoles != nil {
		t.result.Consoles = map[string][]string{}
		for name, text := range t.consoles.close() {
			t.result.Consoles[name] = t.lines(text)
		}
	}
	if t.server != nil {
		t.server.close()
	}
	if t.workspace == nil {
		return "nothing was made", nil
	}
	if err := t.workspace.remove(ctx); err != nil {
		return "", fmt.Errorf("%w; the next `warren doctor --full` tries again to clear %s", err, t.workspace.dir)
	}
	return "the node, its machines and its files are gone", nil
}
