package control

import (
	"cmp"
	"context"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/approval"
)

// Approvals shows the requests that wait for a person, and takes the decisions.
type Approvals struct {
	catalog *catalog.Catalog
	queue   *approval.Queue

	auditor *auditor
}

// List lists those of the caller's sandboxes and interpreters, or everyone's, less any that nobody answered in time.
func (as *Approvals) List(caller Caller, allUsers bool) (list []warren.Approval, err error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return nil, err
	}
	for _, a := range as.catalog.Approvals() {
		if (allUsers || a.User == caller.User) && (a.Status != warren.ApprovalPending || !approval.Expired(a.Approval)) {
			list = append(list, a.Approval)
		}
	}
	return list, nil
}

// Get finds one, for its sandbox's creator or an admin.
func (as *Approvals) Get(caller Caller, id string) (warren.Approval, error) {
	a, err := as.catalog.Approval(strings.ToLower(id))
	if err != nil || a.User != caller.User && !caller.admin() {
		return warren.Approval{}, warren.Errorf(warren.ErrNotFound, "you have no approval %.80q; `warren approvals` lists them", id)
	}
	return a.Approval, nil
}

func (as *Approvals) decidableApproval(caller Caller, id string) (warren.Approval, error) {
	a, err := as.Get(caller, id)
	if err == nil && caller.NoApprove {
		return warren.Approval{}, warren.Errorf(warren.ErrForbidden,
			"this key was made without the right to approve; a person must decide with another")
	}
	return a, err
}

// Decide approves or denies a request. With ifPending, it returns one that has been decided as it is.
func (as *Approvals) Decide(
	ctx context.Context, caller Caller, id string, status warren.ApprovalStatus, scope warren.ApprovalScope, ifPending bool,
) (warren.Approval, error) {
	a, err := as.decidableApproval(caller, id)
	if err != nil {
		return a, err
	}
	return as.queue.Decide(ctx, a.ID, approval.Decision{
		Status:    status,
		Scope:     cmp.Or(scope, warren.Once),
		By:        caller.User,
		IfPending: ifPending,
	})
}

// Delete takes back a decision, so that the sandbox has to ask again.
func (as *Approvals) Delete(ctx context.Context, caller Caller, id string) error {
	a, err := as.decidableApproval(caller, id)
	if err == nil {
		err = as.catalog.DeleteApprovals(ctx, a.ID)
	}
	if err == nil {
		as.auditor.record(caller, warren.Event{
			Type: "approval.deleted", User: a.User, SandboxID: a.SandboxID, SandboxName: a.SandboxName, ApprovalID: a.ID, Host: a.Host, Port: a.Port,
			InterpreterID: a.InterpreterID, InterpreterName: a.InterpreterName, Tool: a.Tool,
		})
	}
	return err
}
