package script

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// maxShownArgs is how much of a call's arguments an approval has.
const maxShownArgs = 8 << 10

func builtInTools(c warren.Capabilities) (tools []warren.Tool) {
	if c.Fetch != nil {
		tools = append(tools, fetchTool)
	}
	if c.Sandbox != nil {
		tools = append(tools, sandboxTools...)
	}
	return tools
}

func builtIn(i catalog.Interpreter, name string) bool {
	return slices.ContainsFunc(builtInTools(i.Capabilities), func(t warren.Tool) bool { return t.Name == name })
}

// setupOf gives each capability a global, and globalsOf declares those.
func setupOf(c warren.Capabilities) string {
	return pick(c, fetchSetup, "globalThis.sandbox = tools.sandbox;\n")
}

func globalsOf(c warren.Capabilities) string {
	return pick(c, fetchDeclaration, "declare const sandbox: typeof tools.sandbox;\n")
}

func pick(c warren.Capabilities, fetch, sandbox string) (text string) {
	if c.Fetch != nil {
		text += fetch
	}
	if c.Sandbox != nil {
		text += sandbox
	}
	return text
}

// action is a built-in's call, with arguments that the node has read itself.
type action struct {
	// args is what a person is shown, and all that do goes by.
	args any
	// about has what an approval says besides.
	about warren.Approval
	// needsApproval is by the interpreter's own settings.
	needsApproval bool
	do            func(ctx context.Context, approved bool) (any, error)
}

// prepare returns an error for a call that could only fail.
func (t *turn) prepare(call warren.ToolCall) (a action, err error) {
	if call.Name == fetchTool.Name {
		a, err = prepareFetch(call, t.record, t.httpClient(t.run, t.record), t.Hold(t.record.CreatedBy))
	} else {
		a, err = prepareSandbox(call, t.record, t.Sandboxes)
	}
	// The operator's choice, or a lent sandbox's settings, may have changed since the interpreter was made.
	_, enforce := t.Egress.RuleOfTwoOver(t.Sandboxes.DataPaths(t.record))
	a.needsApproval = a.needsApproval || enforce
	return a, err
}

func ownToolNeedsApproval(s *saved, call warren.ToolCall) bool {
	return slices.ContainsFunc(s.Tools, func(t warren.Tool) bool { return t.Name == call.Name && t.NeedsApproval })
}

func (t *turn) needsApproval(call warren.ToolCall) bool {
	if !builtIn(t.record, call.Name) {
		return ownToolNeedsApproval(t.before, call)
	}
	a, err := t.prepare(call)
	return err == nil && a.needsApproval
}

// question is what a person is asked about a call.
func (t *turn) question(call warren.ToolCall) (q warren.Approval, err error) {
	args := []byte(call.Args)
	if builtIn(t.record, call.Name) {
		a, err := t.prepare(call)
		if err != nil {
			return q, err
		}
		q, args = a.about, marshal(a.args)
	}
	q.User = t.record.CreatedBy
	q.InterpreterID = t.record.ID
	q.InterpreterName = t.record.Name
	q.Tool = call.Name
	q.Protocol = cmp.Or(q.Protocol, "call")
	q.Body = abridge(args)
	q.BodyBytes = int64(len(args))
	return q, nil
}

// abridge gives each field an equal share of what is shown, so that a long one can't push another out of sight.
func abridge(args []byte) string {
	var fields map[string]json.RawMessage
	if len(args) > maxShownArgs && json.Unmarshal(args, &fields) == nil && len(fields) > 0 {
		share := maxShownArgs / 2 / len(fields)
		for name, value := range fields {
			if len(value) > share {
				fields[name] = marshal(fmt.Sprintf("[cut from %d bytes] %s", len(value), strings.ToValidUTF8(string(value[:share]), "")))
			}
		}
		args = marshal(fields)
	}
	return strings.ToValidUTF8(string(args[:min(len(args), maxShownArgs)]), "")
}

// launch makes a call that has been recorded.
func (t *turn) launch(call warren.ToolCall) {
	a, err := t.prepare(call)
	approved := t.approved[call.ID] != ""
	if err == nil && a.needsApproval && !approved {
		err = policy.Refuse("approval", "it has come to need an approval; call it again")
	}
	t.start(t.run, t.record.CreatedBy, call, func(ctx context.Context) (any, error) {
		if err != nil {
			return nil, err
		}
		return a.do(ctx, approved)
	})
}

// smallResult is the size of one that there is always room for, such as a list of forks.
const smallResult = 32 << 10

// resultOf charges a call's holding for its result.
func resultOf(call warren.ToolCall, value any, err error, holding *Holding) warren.ToolResult {
	if err != nil {
		return failed(call, err)
	}
	text := marshal(value)
	if len(text) > smallResult && !holding.Take(len(text)) {
		out, ran := value.(Output)
		if !ran {
			return failed(call, errCrowded)
		}
		text = marshal(Output{ExitCode: out.ExitCode, TimedOut: out.TimedOut, Truncated: true})
	}
	return warren.ToolResult{ID: call.ID, Value: text}
}

// errBadArguments marks what a schema can't catch.
var errBadArguments = errors.New("bad arguments")

func badArguments(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errBadArguments, fmt.Sprintf(format, args...))
}

func failed(call warren.ToolCall, err error) warren.ToolResult {
	r := warren.ToolResult{ID: call.ID, Kind: warren.KindToolFailed, Error: fmt.Sprintf("%s: %v", call.Name, err)}
	switch _, refused := errors.AsType[*policy.Refusal](err); {
	case refused:
		r.Kind, r.Error = warren.KindDenied, outbound.Reword(r.Error)
	case errors.Is(err, errBadArguments):
		r.Kind = warren.KindBadArguments
	case errors.Is(err, errTooLarge), errors.Is(err, errCrowded):
		r.Kind = warren.KindOutputLimit
	case errors.Is(err, peer.ErrNoAnswer), errors.Is(err, catalog.ErrInDoubt):
		r.Kind = warren.KindOutcomeUnknown
	}
	return r
}

// unmarshal doesn't rest on the worker's check against the schema.
func unmarshal(args []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(args))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return badArguments("%.300v", err)
	}
	return nil
}

func marshal(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return bytes.TrimSpace(text.Bytes())
}

const (
	defaultTimeout    = time.Minute
	maxTimeoutSeconds = 3600
)

func timeoutOf(seconds float64) (time.Duration, error) {
	if seconds < 0 || seconds > maxTimeoutSeconds {
		return 0, badArguments("timeout_seconds may be up to %d", maxTimeoutSeconds)
	} else if seconds == 0 {
		return defaultTimeout, nil
	}
	return max(time.Duration(seconds*float64(time.Second)), time.Millisecond), nil
}
