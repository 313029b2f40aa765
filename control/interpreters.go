package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/script"
)

const (
	defaultMaxSandboxes = 8
	// maxGranted bounds the snapshots, and the sandboxes, that an interpreter is given.
	maxGranted = 64
)

// CreateInterpreter makes an interpreter.
func (c *Control) CreateInterpreter(ctx context.Context, caller Caller, spec warren.InterpreterSpec) (_ warren.Interpreter, err error) {
	i := catalog.Interpreter{Interpreter: warren.Interpreter{
		Capabilities: spec.Capabilities, Limits: spec.Limits, CreatedBy: caller.User,
	}}
	christen(&i, caller, spec.Name)
	i.DeleteAfterIdleSeconds = int(c.cfg.DefaultDeleteAfter / time.Second)
	set(&i.DeleteAfterIdleSeconds, spec.DeleteAfterIdleSeconds)
	principal := i.Principal()
	err = cmp.Or(checkName(i.Name), checkTTL("delete_after_idle_seconds", i.DeleteAfterIdleSeconds), c.setProxyConfig(caller, &principal, spec.ProxyConfig))
	if i.ProxyConfig, i.Opaque = principal.ProxyConfig, principal.Opaque; err == nil {
		err = c.checkSandboxGrant(caller, &i)
	}
	if err == nil {
		i, err = c.scripts.Create(ctx, i, spec.Tools)
	}
	return c.showInterpreter(caller, i), err
}

// christen gives a record what is new in a new interpreter.
func christen(i *catalog.Interpreter, caller Caller, name string) {
	i.ForkedFrom, i.ID, i.Name = i.ID, uuid.NewString(), cmp.Or(name, "js-"+strings.ToLower(rand.Text()[:10]))
	i.CreatedAt, i.NoApprove = time.Now().UTC(), i.NoApprove || caller.NoApprove
	i.UpdatedAt = i.CreatedAt
}

// checkSandboxGrant catches at once what would fail every call, and has lent sandboxes named by their ids.
func (c *Control) checkSandboxGrant(caller Caller, i *catalog.Interpreter) error {
	const field = "capabilities.sandbox"
	grant := i.Capabilities.Sandbox
	if grant == nil {
		return nil
	}
	if grant.MaxSandboxes = cmp.Or(grant.MaxSandboxes, defaultMaxSandboxes); grant.MaxSandboxes < 0 {
		return warren.Invalidf(field+".max_sandboxes", "max_sandboxes must be at least 1")
	} else if max(len(grant.Snapshots), len(grant.Sandboxes)) > maxGranted || slices.Contains(grant.Snapshots, "") {
		return warren.Invalidf(field, "snapshots and sandboxes may each have up to %d names, none of them empty", maxGranted)
	}
	for n, ref := range grant.Sandboxes {
		sb, err := c.OwnSandbox(caller, ref)
		if err != nil {
			return warren.Invalidf(field+".sandboxes", "%v", err)
		}
		grant.Sandboxes[n] = sb.ID
	}
	for _, snapshot := range script.SnapshotsOf(grant) {
		if _, err := c.describe(caller, newSandboxFor(*i, snapshot)); errors.Is(err, warren.ErrUnavailable) {
			return err
		} else if err != nil {
			return warren.Invalidf(field, "no sandbox could be made from %.140q: %v", snapshot, err)
		}
	}
	return nil
}

// ForkInterpreter makes a copy of an interpreter as it is now.
func (c *Control) ForkInterpreter(ctx context.Context, caller Caller, ref, name string) (warren.Interpreter, error) {
	id, err := c.ownInterpreter(caller, ref)
	if err := cmp.Or(err, checkName(cmp.Or(name, "js"))); err != nil {
		return warren.Interpreter{}, err
	}
	i, err := c.scripts.Fork(ctx, id, func(i *catalog.Interpreter) { christen(i, caller, name) })
	return c.showInterpreter(caller, i), err
}

// findInterpreter goes by the same rules as [Control.Sandbox].
func (c *Control) findInterpreter(caller Caller, ref string) (catalog.Interpreter, error) {
	i, err := c.catalog.InterpreterNamed(caller.User, ref)
	if IsID(ref) {
		i, err = c.catalog.Interpreter(strings.ToLower(ref))
	}
	if err != nil || i.CreatedBy != caller.User && !caller.admin() {
		return catalog.Interpreter{}, warren.Errorf(warren.ErrNotFound, "you have no interpreter %.140q", ref)
	}
	return i, nil
}

func (c *Control) ownInterpreter(caller Caller, ref string) (id string, _ error) {
	i, err := c.findInterpreter(caller, ref)
	if err == nil && i.CreatedBy != caller.User {
		return "", warren.Errorf(warren.ErrForbidden, "interpreter %s is private to %s; an admin can only see it and delete it", i.ID, i.CreatedBy)
	}
	return i.ID, err
}

func (c *Control) showInterpreter(caller Caller, i catalog.Interpreter) warren.Interpreter {
	shown := i.Interpreter
	shown.Replicas, shown.RuleOfTwo = len(c.catalog.Present(i.Holders)), new(c.scripts.RuleOfTwo(i))
	if shown.Replicated = shown.Replicas >= c.catalog.Replicas(false); i.CreatedBy != caller.User {
		shown.ProxyConfig = nil
	}
	return shown
}

// Interpreter describes one, to its creator or an admin.
func (c *Control) Interpreter(caller Caller, ref string) (warren.Interpreter, error) {
	i, err := c.findInterpreter(caller, ref)
	return c.showInterpreter(caller, i), err
}

// Interpreters lists the caller's, or everyone's.
func (c *Control) Interpreters(caller Caller, allUsers bool) (list []warren.Interpreter, err error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return nil, err
	}
	for _, i := range c.catalog.Interpreters() {
		if allUsers || i.CreatedBy == caller.User {
			list = append(list, c.showInterpreter(caller, i))
		}
	}
	return list, nil
}

// DeleteInterpreter removes an interpreter, and ends its calls. The sandboxes that it made stay.
func (c *Control) DeleteInterpreter(ctx context.Context, caller Caller, ref string) error {
	i, err := c.findInterpreter(caller, ref)
	if err != nil {
		return err
	} else if i.CreatedBy != caller.User {
		c.record(caller, warren.Event{Type: "interpreter.delete_requested", User: i.CreatedBy, InterpreterID: i.ID, InterpreterName: i.Name})
	}
	return c.catalog.DeleteInterpreter(ctx, i.ID)
}

// Direct carries out an order. It returns the evaluation once the node has no more to do for it, or when patience ends.
func (c *Control) Direct(ctx, patience context.Context, caller Caller, ref string, order script.Order) (warren.Evaluation, error) {
	id, err := c.ownInterpreter(caller, ref)
	if order.NoApprove = caller.NoApprove; err == nil {
		err = c.scripts.Act(ctx, id, order)
	}
	if err != nil {
		return warren.Evaluation{}, err
	}
	e, err := c.scripts.Evaluation(ctx, patience, id, script.Quiet)
	if errors.Is(err, warren.ErrUnavailable) {
		// That class would say that nothing was done.
		err = fmt.Errorf("the script was run, and then: %s", err.Error())
	}
	return e, err
}

// Evaluation returns an interpreter's latest, once it has ended or has a call to answer, or when patience ends.
func (c *Control) Evaluation(ctx, patience context.Context, caller Caller, ref string) (warren.Evaluation, error) {
	id, err := c.ownInterpreter(caller, ref)
	if err != nil {
		return warren.Evaluation{}, err
	}
	return c.scripts.Evaluation(ctx, patience, id, script.Needed)
}

// Declarations returns the TypeScript for all that an interpreter's scripts can call.
func (c *Control) Declarations(ctx context.Context, caller Caller, ref string) (string, error) {
	id, err := c.ownInterpreter(caller, ref)
	if err != nil {
		return "", err
	}
	return c.scripts.Declarations(ctx, id)
}
