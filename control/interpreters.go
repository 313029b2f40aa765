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

// Interpreters makes JavaScript interpreters, and lets their creators run scripts in them.
type Interpreters struct {
	catalog            *catalog.Catalog
	scripts            *script.Service
	defaultDeleteAfter time.Duration

	auditor      *auditor
	proxyConfigs *proxyConfigs
	sandboxes    *Sandboxes
	creator      *Creator
}

// Create makes an interpreter.
func (is *Interpreters) Create(ctx context.Context, caller Caller, spec warren.InterpreterSpec) (_ warren.Interpreter, err error) {
	i := catalog.Interpreter{Interpreter: warren.Interpreter{
		Capabilities: spec.Capabilities, Limits: spec.Limits, CreatedBy: caller.User,
	}}
	assignIdentity(&i, caller, spec.Name)
	i.DeleteAfterIdleSeconds = int(is.defaultDeleteAfter / time.Second)
	set(&i.DeleteAfterIdleSeconds, spec.DeleteAfterIdleSeconds)
	principal := i.Principal()
	if err := checkName(i.Name); err != nil {
		return warren.Interpreter{}, err
	}
	if err := checkTTL("delete_after_idle_seconds", i.DeleteAfterIdleSeconds); err != nil {
		return warren.Interpreter{}, err
	}
	if err := is.proxyConfigs.set(caller, &principal, spec.ProxyConfig); err != nil {
		return warren.Interpreter{}, err
	}
	i.ProxyConfig, i.Opaque = principal.ProxyConfig, principal.Opaque
	if err := is.checkSandboxGrant(caller, &i); err != nil {
		return warren.Interpreter{}, err
	}
	i, err = is.scripts.Create(ctx, i, spec.Tools)
	return is.show(caller, i), err
}

// assignIdentity gives a new or forked interpreter its own id, name and times.
func assignIdentity(i *catalog.Interpreter, caller Caller, name string) {
	i.ForkedFrom = i.ID
	i.ID = uuid.NewString()
	i.Name = cmp.Or(name, "js-"+strings.ToLower(rand.Text()[:10]))
	i.NoApprove = i.NoApprove || caller.NoApprove
	i.CreatedAt = time.Now().UTC()
	i.UpdatedAt = i.CreatedAt
}

// checkSandboxGrant catches at once what would fail every call, and has lent sandboxes named by their ids.
func (is *Interpreters) checkSandboxGrant(caller Caller, i *catalog.Interpreter) error {
	const field = "capabilities.sandbox"
	grant := i.Capabilities.Sandbox
	if grant == nil {
		return nil
	}
	grant.MaxSandboxes = cmp.Or(grant.MaxSandboxes, defaultMaxSandboxes)
	if grant.MaxSandboxes < 0 {
		return warren.Invalidf(field+".max_sandboxes", "max_sandboxes must be at least 1")
	} else if max(len(grant.Snapshots), len(grant.Sandboxes)) > maxGranted || slices.Contains(grant.Snapshots, "") {
		return warren.Invalidf(field, "snapshots and sandboxes may each have up to %d names, none of them empty", maxGranted)
	}
	for n, ref := range grant.Sandboxes {
		sb, err := is.sandboxes.getOwn(caller, ref)
		if err != nil {
			return warren.Invalidf(field+".sandboxes", "%v", err)
		}
		grant.Sandboxes[n] = sb.ID
	}
	for _, snapshot := range script.SnapshotsOf(grant) {
		if _, err := is.creator.describe(caller, newSandboxFor(*i, snapshot)); errors.Is(err, warren.ErrUnavailable) {
			return err
		} else if err != nil {
			return warren.Invalidf(field, "no sandbox could be made from %.140q: %v", snapshot, err)
		}
	}
	return nil
}

// Fork makes a copy of an interpreter as it is now.
func (is *Interpreters) Fork(ctx context.Context, caller Caller, ref, name string) (warren.Interpreter, error) {
	id, err := is.findOwn(caller, ref)
	if err := cmp.Or(err, checkName(cmp.Or(name, "js"))); err != nil {
		return warren.Interpreter{}, err
	}
	i, err := is.scripts.Fork(ctx, id, func(i *catalog.Interpreter) { assignIdentity(i, caller, name) })
	return is.show(caller, i), err
}

// find goes by the same rules as [Sandboxes.Get].
func (is *Interpreters) find(caller Caller, ref string) (catalog.Interpreter, error) {
	i, err := is.catalog.InterpreterNamed(caller.User, ref)
	if IsID(ref) {
		i, err = is.catalog.Interpreter(strings.ToLower(ref))
	}
	if err != nil || i.CreatedBy != caller.User && !caller.admin() {
		return catalog.Interpreter{}, warren.Errorf(warren.ErrNotFound, "you have no interpreter %.140q", ref)
	}
	return i, nil
}

func (is *Interpreters) findOwn(caller Caller, ref string) (id string, _ error) {
	i, err := is.find(caller, ref)
	if err == nil && i.CreatedBy != caller.User {
		return "", warren.Errorf(warren.ErrForbidden,
			"interpreter %s is private to %s; an admin can only see it and delete it", i.ID, i.CreatedBy)
	}
	return i.ID, err
}

func (is *Interpreters) show(caller Caller, i catalog.Interpreter) warren.Interpreter {
	shown := i.Interpreter
	shown.Replicas, shown.RuleOfTwo = len(is.catalog.Present(i.Holders)), new(is.scripts.RuleOfTwo(i))
	shown.Replicated = shown.Replicas >= is.catalog.Replicas(false)
	if i.CreatedBy != caller.User {
		shown.ProxyConfig = nil
	}
	return shown
}

// Get describes one, to its creator or an admin.
func (is *Interpreters) Get(caller Caller, ref string) (warren.Interpreter, error) {
	i, err := is.find(caller, ref)
	return is.show(caller, i), err
}

// List lists the caller's, or everyone's.
func (is *Interpreters) List(caller Caller, allUsers bool) (list []warren.Interpreter, err error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return nil, err
	}
	for _, i := range is.catalog.Interpreters() {
		if allUsers || i.CreatedBy == caller.User {
			list = append(list, is.show(caller, i))
		}
	}
	return list, nil
}

// Delete removes an interpreter, and ends its calls. The sandboxes that it made stay.
func (is *Interpreters) Delete(ctx context.Context, caller Caller, ref string) error {
	i, err := is.find(caller, ref)
	if err != nil {
		return err
	} else if i.CreatedBy != caller.User {
		is.auditor.record(caller, warren.Event{
			Type:            "interpreter.delete_requested",
			User:            i.CreatedBy,
			InterpreterID:   i.ID,
			InterpreterName: i.Name,
		})
	}
	return is.catalog.DeleteInterpreter(ctx, i.ID)
}

// Submit carries out an order. It returns the evaluation once the node has no more to do for it, or when waiting ends.
func (is *Interpreters) Submit(ctx, waiting context.Context, caller Caller, ref string, order script.Order) (warren.Evaluation, error) {
	id, err := is.findOwn(caller, ref)
	order.NoApprove = caller.NoApprove
	if err == nil {
		err = is.scripts.Act(ctx, id, order)
	}
	if err != nil {
		return warren.Evaluation{}, err
	}
	e, err := is.scripts.Evaluation(ctx, waiting, id, script.Quiet)
	if errors.Is(err, warren.ErrUnavailable) {
		// That class would say that nothing was done.
		err = fmt.Errorf("the script was run, and then: %s", err.Error())
	}
	return e, err
}

// Evaluation returns an interpreter's latest, once it has ended or has a call to answer, or when waiting ends.
func (is *Interpreters) Evaluation(ctx, waiting context.Context, caller Caller, ref string) (warren.Evaluation, error) {
	id, err := is.findOwn(caller, ref)
	if err != nil {
		return warren.Evaluation{}, err
	}
	return is.scripts.Evaluation(ctx, waiting, id, script.Needed)
}

// Declarations returns the TypeScript for all that an interpreter's scripts can call.
func (is *Interpreters) Declarations(ctx context.Context, caller Caller, ref string) (string, error) {
	id, err := is.findOwn(caller, ref)
	if err != nil {
		return "", err
	}
	return is.scripts.Declarations(ctx, id)
}
