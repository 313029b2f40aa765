package script

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/outbound"
)

// Sandboxes does things as an interpreter's creator, to sandboxes on any node.
type Sandboxes interface {
	// DataPaths returns all those by which the interpreter's data can come or go.
	DataPaths(catalog.Interpreter) []outbound.DataPath
	// Find returns one of the creator's.
	Find(i catalog.Interpreter, ref string) (warren.Sandbox, error)
	Create(ctx context.Context, i catalog.Interpreter, snapshot string) (warren.Sandbox, error)
	Fork(ctx context.Context, i catalog.Interpreter, id string, count int) ([]warren.Sandbox, error)
	Run(ctx context.Context, i catalog.Interpreter, id string, command Command) (Output, error)
	Delete(ctx context.Context, i catalog.Interpreter, id string) error
}

// Command is what a script runs in a sandbox.
type Command struct {
	Command string           `json:"command"`
	Stdin   string           `json:"stdin"`
	Run     warren.RunConfig `json:"run"`
	Timeout time.Duration    `json:"timeout"`
}

// Output is what came of a [Command].
type Output struct {
	ExitCode  int    `json:"exit_code"`
	Stdout    string `json:"stdout"`
	Stderr    string `json:"stderr"`
	TimedOut  bool   `json:"timed_out"`
	Truncated bool   `json:"truncated"`
}

const (
	whichSandbox = `"sandbox": {"type": "string", "description": "Its id or name."}`
	madeSandbox  = `{"type": "object", "required": ["id", "name"], "properties": {"id": {"type": "string"}, "name": {"type": "string"}}}`
)

func takes(required, properties string) []byte {
	return []byte(`{"type": "object", "additionalProperties": false, "required": [` + required + `], "properties": {` + properties + `}}`)
}

var sandboxTools = []warren.Tool{{
	Name: "sandbox.create", Description: "Starts a Linux machine, which lasts until it is deleted.",
	InputSchema: takes(``, `"snapshot": {"type": "string"}`), OutputSchema: []byte(madeSandbox),
}, {
	Name: "sandbox.run", Description: "Runs a bash command in a sandbox, to its end. The timeout is 60 seconds by default.",
	InputSchema: takes(`"sandbox", "command"`, whichSandbox+`, "command": {"type": "string"}, "stdin": {"type": "string"}, `+
		`"cwd": {"type": "string"},
		"env": {"type": "object", "additionalProperties": {"type": "string"}}, "timeout_seconds": {"type": "number"}`),
	OutputSchema: takes(`"exit_code", "stdout", "stderr", "timed_out", "truncated"`, `"exit_code": {"type": "integer"},
		"stdout": {"type": "string"}, "stderr": {"type": "string"}, "timed_out": {"type": "boolean"}, "truncated": {"type": "boolean"}`),
}, {
	Name: "sandbox.fork", Description: "Clones a sandbox with its files and running processes, once by default.",
	InputSchema:  takes(`"sandbox"`, whichSandbox+`, "count": {"type": "integer", "minimum": 1}`),
	OutputSchema: []byte(`{"type": "array", "items": ` + madeSandbox + `}`),
}, {
	Name: "sandbox.delete", Description: "Deletes a sandbox that this interpreter made.",
	InputSchema: takes(`"sandbox"`, whichSandbox), OutputSchema: []byte(`{"type": "null"}`),
}}

// sandboxArgs has those of all four.
type sandboxArgs struct {
	Sandbox        string            `json:"sandbox,omitempty"`
	Snapshot       string            `json:"snapshot,omitempty"`
	Count          int               `json:"count,omitempty"`
	Command        string            `json:"command,omitempty"`
	Cwd            string            `json:"cwd,omitempty"`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty"`
	Env            map[string]string `json:"env,omitempty"`
	Stdin          string            `json:"stdin,omitempty"`
}

type handle struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

func prepareSandbox(call warren.ToolCall, i catalog.Interpreter, sandboxes Sandboxes) (action, error) {
	var args sandboxArgs
	if err := unmarshal(call.Args, &args); err != nil {
		return action{}, err
	}
	grant := i.Capabilities.Sandbox
	a := action{args: args, needsApproval: grant.NeedsApproval}
	if call.Name == "sandbox.create" {
		snapshot := cmp.Or(append([]string{args.Snapshot}, SnapshotsOf(grant)...)...)
		if !slices.Contains(SnapshotsOf(grant), snapshot) {
			return a, badArguments("the snapshot must be one of %s", strings.Join(SnapshotsOf(grant), ", "))
		}
		a.do = func(ctx context.Context, _ bool) (any, error) {
			sb, err := sandboxes.Create(ctx, i, snapshot)
			return handle{sb.ID, sb.Name}, err
		}
		return a, nil
	}

	sb, err := sandboxes.Find(i, args.Sandbox)
	own := sb.InterpreterID == i.ID
	if err != nil || !own && !slices.Contains(grant.Sandboxes, sb.ID) {
		return a, badArguments("the interpreter has made no sandbox %.140q, and was lent none", args.Sandbox)
	}
	switch call.Name {
	case "sandbox.run":
		command, err := args.command()
		a.do = func(ctx context.Context, _ bool) (any, error) { return sandboxes.Run(ctx, i, sb.ID, command) }
		return a, err
	case "sandbox.fork":
		a.do = func(ctx context.Context, _ bool) (any, error) {
			children, err := sandboxes.Fork(ctx, i, sb.ID, cmp.Or(args.Count, 1))
			var handles []handle
			for _, child := range children {
				handles = append(handles, handle{child.ID, child.Name})
			}
			return handles, err
		}
	default:
		if !own {
			return a, badArguments("sandbox %q is only lent to the interpreter, which can't delete it", sb.Name)
		}
		a.do = func(ctx context.Context, _ bool) (any, error) { return nil, sandboxes.Delete(ctx, i, sb.ID) }
	}
	return a, nil
}

// SnapshotsOf returns those that a script may create from, the default first.
func SnapshotsOf(grant *warren.SandboxCapability) []string {
	if len(grant.Snapshots) == 0 {
		return []string{warren.DefaultSnapshot}
	}
	return grant.Snapshots
}

func (a sandboxArgs) command() (c Command, err error) {
	c = Command{Command: a.Command, Stdin: a.Stdin, Run: warren.RunConfig{WorkDir: a.Cwd, EnvVars: a.Env}}
	if a.Command == "" || strings.ContainsRune(a.Command, 0) {
		return c, badArguments("command can't be empty, or have a NUL byte")
	} else if a.Cwd != "" && !path.IsAbs(a.Cwd) {
		return c, badArguments("cwd must be an absolute path")
	}
	c.Timeout, err = timeoutOf(a.TimeoutSeconds)
	return c, err
}
