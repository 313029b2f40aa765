package outbound

import (
	"context"
	"net/http"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/proxy/egress"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
	"github.com/warren-sandbox/warren/sandbox"
)

// HTTPClient makes an interpreter's fetches, under its egress policy.
type HTTPClient struct {
	owner   *EgressPolicy
	i       catalog.Interpreter
	policy  *egress.Policy
	session *egress.Session
}

// HTTPClient returns an interpreter's client, which holds nothing open between requests.
func (ep *EgressPolicy) HTTPClient(i catalog.Interpreter) *HTTPClient {
	c := &HTTPClient{owner: ep, i: i}
	// An interpreter is held to the rule of two as a whole, by its calls.
	c.policy, _ = ep.ownPolicy(i.Principal())
	c.session = ep.proxy.NewSession(c)
	return c
}

// Judge says whether a fetch is refused, and if so whether a person may overrule that.
func (c *HTTPClient) Judge(t policy.Target) (_ *policy.Refusal, ask bool) { return c.policy.Judge(t) }

type approvedKey struct{}

// Fetch is [egress.Session.Fetch]. It waits for nobody: any approval comes before.
func (c *HTTPClient) Fetch(r *http.Request, approved bool, room func(int) error) (egress.Answer, error) {
	return c.session.Fetch(r.WithContext(context.WithValue(r.Context(), approvedKey{}, approved)), room)
}

// Policy returns what the interpreter may reach.
func (c *HTTPClient) Policy(context.Context) (*egress.Policy, error) { return c.policy, nil }

// Ask lets a fetch outside the allow list pass only if it was approved beforehand.
func (c *HTTPClient) Ask(ctx context.Context, _ warren.Approval, _ string) (warren.ApprovalScope, error) {
	if approved, _ := ctx.Value(approvedKey{}).(bool); !approved {
		return "", policy.Refuse("approval", "it is outside the allow list, and wasn't approved")
	}
	return warren.Once, nil
}

// Stands reports whether an approval still holds, which it does for the whole of a fetch.
func (*HTTPClient) Stands(granted warren.ApprovalScope, _ policy.Target) bool { return granted != "" }

// Record writes an event of the proxy's as the interpreter's.
func (c *HTTPClient) Record(e warren.Event) {
	e.Message = Reword(e.Message)
	c.owner.RecordFor(c.i, e)
}

// Reword makes what the proxy says of a sandbox fit an interpreter.
func Reword(text string) string { return strings.ReplaceAll(text, "the sandbox", "the interpreter") }

// RecordFor records an event of an interpreter.
func (ep *EgressPolicy) RecordFor(i catalog.Interpreter, e warren.Event) {
	e.User = i.CreatedBy
	e.InterpreterID = i.ID
	e.InterpreterName = i.Name
	ep.Events.Record(e)
}

func (ep *EgressPolicy) interpreterChanged(before, after catalog.Interpreter) {
	switch {
	case after.ID == "":
		ep.RecordFor(before, warren.Event{Type: "interpreter.deleted"})
	case before.ID == "" && after.ForkedFrom != "":
		ep.RecordFor(after, warren.Event{Type: "interpreter.created", Actor: after.CreatedBy, Message: "a fork of " + after.ForkedFrom})
	case before.ID == "":
		ep.RecordFor(after, warren.Event{Type: "interpreter.created", Actor: after.CreatedBy, Message: summary(after.ProxyConfig)})
	case before.Node != after.Node:
		ep.RecordFor(after, warren.Event{Type: "interpreter.moved", Message: "from node " + before.Node + " to " + after.Node})
		for _, a := range ep.cfg.Catalog.ApprovalsOf(after.ID) {
			ep.announce(a.Approval)
		}
	}
}

// DataPath is a way by which an interpreter's data can come or go: fetch, or a sandbox that it has or could make.
type DataPath struct {
	Sandbox sandbox.Record
	// Gated says that a person decides on every call that uses it.
	Gated bool
}

// RuleOfTwoOver says which of the three a script has by all its paths together, since it can carry data
// between them. enforce says that the node doesn't let it go on so.
func (ep *EgressPolicy) RuleOfTwoOver(paths []DataPath) (r warren.RuleOfTwo, enforce bool) {
	unwatchedAndOpen := false
	r.NoPersonInLoop = len(paths) == 0
	for _, path := range paths {
		own := ep.properties(path.Sandbox, accessOf(path.Sandbox))
		unwatched := own.NoPersonInLoop && !path.Gated
		r.SensitiveData = r.SensitiveData || own.SensitiveData
		r.OpenAccess = r.OpenAccess || own.OpenAccess
		r.NoPersonInLoop = r.NoPersonInLoop || unwatched
		unwatchedAndOpen = unwatchedAndOpen || unwatched && own.OpenAccess
	}
	if r.OpenAccess {
		r.NoPersonInLoop = unwatchedAndOpen
	}
	if !allThree(r) || ep.cfg.RuleOfTwo == Off {
		return r, false
	}
	r.Warning = "the interpreter has sensitive data, open access and no person in the loop; " +
		"give it and its sandboxes an allow_list of hosts that you know, or set needs_approval"
	enforce = ep.cfg.RuleOfTwo == Enforce
	if enforce {
		r.Warning = enforced + r.Warning
	}
	return r, enforce
}
