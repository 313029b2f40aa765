package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/waypoint"
)

// script is one of a user's interpreters.
type script struct {
	warren.Interpreter
	u *user
}

func (u *user) interpreter(spec warren.InterpreterSpec) script {
	u.t.Helper()
	i, err := u.CreateInterpreter(u.t.Context(), spec)
	must(u.t, err)
	return script{i, u}
}

func asking(tools ...string) (spec warren.InterpreterSpec) {
	for _, name := range tools {
		spec.Tools = append(spec.Tools, warren.Tool{Name: name})
	}
	return spec
}

func fetching(needsApproval bool, config *warren.ProxyConfig) warren.InterpreterSpec {
	return warren.InterpreterSpec{Capabilities: warren.Capabilities{Fetch: &warren.FetchCapability{NeedsApproval: needsApproval}}, ProxyConfig: config}
}

func (s script) as(u *user) script {
	s.u = u
	return s
}

func (s script) got(e warren.Evaluation, err error) warren.Evaluation {
	s.u.t.Helper()
	must(s.u.t, err)
	return e
}

func (s script) eval(code string) warren.Evaluation {
	s.u.t.Helper()
	return s.got(s.u.Eval(s.u.t.Context(), s.ID, code))
}

func (s script) answer(id, value string) warren.Evaluation {
	s.u.t.Helper()
	return s.got(s.u.Resume(s.u.t.Context(), s.ID, warren.ToolResult{ID: id, Value: json.RawMessage(value)}))
}

// outcome waits for the evaluation to end, or to have a pending call.
func (s script) outcome() warren.Evaluation {
	s.u.t.Helper()
	return s.got(s.u.Evaluation(s.u.t.Context(), s.ID, 3*time.Minute))
}

func (s script) look() warren.Interpreter {
	s.u.t.Helper()
	i, err := s.u.Interpreter(s.u.t.Context(), s.ID)
	must(s.u.t, err)
	return i
}

func (s script) gives(code, want string) {
	s.u.t.Helper()
	ended(s.u.t, s.eval(code), want)
}

// held returns the approval of the one call that an evaluation holds.
func (s script) held(e warren.Evaluation) warren.Approval {
	s.u.t.Helper()
	if len(e.Held) != 1 || e.Status != warren.EvaluationWaiting {
		s.u.t.Fatalf("got %s with %d held calls and the error %v, want one", e.Status, len(e.Held), e.Error)
	}
	a, err := s.u.Approval(s.u.t.Context(), e.Held[0].ApprovalID)
	must(s.u.t, err)
	return a
}

func (s script) approve(a warren.Approval, scope warren.ApprovalScope) warren.Evaluation {
	s.u.t.Helper()
	_, err := s.u.Approve(s.u.t.Context(), a.ID, scope)
	must(s.u.t, err)
	return s.outcome()
}

// events counts those of a type, by tool.
func (s script) events(kind string) map[string]int {
	s.u.t.Helper()
	events, _, err := s.u.Events(s.u.t.Context(), client.EventQuery{Interpreter: s.ID, Type: kind, Limit: 1000})
	must(s.u.t, err)
	counts := map[string]int{}
	for _, e := range events {
		counts[e.Tool]++
	}
	return counts
}

func (s script) files(n *nodeproc.Node) []string {
	paths, _ := filepath.Glob(filepath.Join(n.FilesDir(), "interpreters", s.ID, "*"))
	return paths
}

// file returns the one state that a node comes to have.
func (s script) file(n *nodeproc.Node) string {
	s.u.t.Helper()
	testenv.Eventually(s.u.t, "the node has one state", func() bool { return len(s.files(n)) == 1 })
	return s.files(n)[0]
}

func ended(t *testing.T, e warren.Evaluation, want string) {
	t.Helper()
	if e.Status != warren.EvaluationDone || string(e.Result) != want {
		t.Errorf("got %s with %.500s and the error %v, want %s", e.Status, e.Result, e.Error, want)
	}
}

func threw(t *testing.T, e warren.Evaluation, kind warren.ErrorKind, parts ...string) {
	t.Helper()
	if e.Status != warren.EvaluationFailed || e.Error.Kind != kind {
		t.Fatalf("got %s with %.200s and the error %#v, want the kind %s", e.Status, e.Result, e.Error, kind)
	}
	contains(t, e.Error.Error(), parts...)
}

// workers returns the /proc directories of a node's.
func workers(n *nodeproc.Node) []string {
	return slices.DeleteFunc(hypervisors(n), func(proc string) bool {
		root, _ := os.Readlink(proc + "/root")
		return root != filepath.Join(n.FilesDir(), "workers", "root")
	})
}

// holdAt starts work, and returns once the node is held at a waypoint.
func holdAt(t *testing.T, n *nodeproc.Node, name string, work func()) (release func()) {
	t.Helper()
	path := filepath.Join(n.Waypoints(), name)
	must(t, os.WriteFile(path, nil, 0o600))
	go work()
	testenv.Eventually(t, "the node is at "+name, func() bool { _, err := os.Stat(path + waypoint.HeldSuffix); return err == nil })
	return func() { must(t, os.Remove(path+waypoint.HeldSuffix)) }
}

// fixer runs the example until it asks to publish, and returns a check of how it then ends.
func (u *user) fixer(url string) (s script, a warren.Approval, finished func(script)) {
	t := u.t
	t.Helper()
	code, err := os.ReadFile("../examples/interpreter/best-fix.js")
	must(t, err)
	u.cli().ok("js", "create", "fixer", "--sandbox", "--fetch", "--ask", "fetch")
	s = script{warren.Interpreter{ID: "fixer"}, u}
	s.Interpreter = s.look()
	a = s.held(s.eval(fmt.Sprintf("var input = {url: %q}; %s", url, code)))
	contains(t, fmt.Sprint(a.Method, " ", a.URL, " ", a.Body), "POST "+url, `\"passed\":5`)
	made := s.events("call.made")
	testenv.Equal(t, "the calls so far", made, map[string]int{"sandbox.create": 1, "sandbox.run": 7, "sandbox.fork": 1, "sandbox.delete": 6})
	return s, a, func(s script) {
		t.Helper()
		contains(t, s.u.cli().ok("js", "wait", "fixer"), "before: 2 of 5 pass\n3 of 5", "0 of 5: max(xs\n",
			`{"fix":"(sorted(xs)[len(xs) // 2] + sorted(xs)[~(len(xs) // 2)]) / 2","passed":5,"published":true}`)
		left, err := s.u.Sandboxes(t.Context(), client.Filter{})
		must(t, err)
		testenv.Equal(t, "the example's sandboxes", slices.ContainsFunc(left, func(sb warren.Sandbox) bool {
			return sb.InterpreterID == s.ID && sb.Status != warren.SandboxDeleting
		}), false)
	}
}
