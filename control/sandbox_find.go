package control

import (
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

// sandboxFinder resolves a sandbox's id or name, and says whether a caller may see, use or change it.
type sandboxFinder struct {
	catalog *catalog.Catalog

	auditor *auditor
	orders  *orders
}

// mayUse says who can get inside a sandbox. An admin can't, as such.
func mayUse(user string, sb sandbox.Record) bool {
	return sb.CreatedBy == user || slices.Contains(sb.SharedWith, user)
}

func errPrivate(sb sandbox.Record) error {
	return warren.Errorf(warren.ErrForbidden,
		"sandbox %s is private to %s; an admin can see it, stop or pause it, cut its network, revoke its URLs and delete it", sb.ID, sb.CreatedBy)
}

// find finds a sandbox by its id or address, or by the name that the caller gave it.
// An admin, or a user that it is shared with, finds it only by id, so that nobody
// can make a name lead to a sandbox of theirs. To others, it is as if it didn't exist.
func (f *sandboxFinder) find(caller Caller, ref string) (sandbox.Record, error) {
	sb, err := f.catalog.SandboxNamed(caller.User, ref)
	if id := IDIn(ref); err != nil && IsID(id) {
		sb, err = f.catalog.Sandbox(strings.ToLower(id))
	}
	if err != nil || !mayUse(caller.User, sb) && !caller.admin() {
		return sandbox.Record{}, warren.Errorf(warren.ErrNotFound, "you have no sandbox %.140q", ref)
	}
	return f.orders.applyTo(sb), nil
}

// findOwn is [sandboxFinder.find] for what only the creator may do.
func (f *sandboxFinder) findOwn(caller Caller, ref string) (sandbox.Record, error) {
	sb, err := f.find(caller, ref)
	switch {
	case err != nil || sb.CreatedBy == caller.User:
		return sb, err
	case mayUse(caller.User, sb):
		return sandbox.Record{}, warren.Errorf(warren.ErrForbidden,
			"sandbox %s is shared with you, and only its creator, %s, can do this", sb.ID, sb.CreatedBy)
	}
	return sandbox.Record{}, errPrivate(sb)
}

// findUsable is [sandboxFinder.find] for what its creator, and those it is shared with, may do.
func (f *sandboxFinder) findUsable(caller Caller, ref string) (sandbox.Record, error) {
	sb, err := f.find(caller, ref)
	if err == nil && !mayUse(caller.User, sb) {
		return sandbox.Record{}, errPrivate(sb)
	}
	return sb, err
}

// findOwnOrAsAdmin is [sandboxFinder.findOwn] that also allows an admin, and tells the owner so in an event of that type.
func (f *sandboxFinder) findOwnOrAsAdmin(caller Caller, ref, event string) (sandbox.Record, error) {
	if !caller.admin() {
		return f.findOwn(caller, ref)
	}
	sb, err := f.find(caller, ref)
	if err == nil && sb.CreatedBy != caller.User {
		f.auditor.record(caller, warren.Event{Type: event, User: sb.CreatedBy, SandboxID: sb.ID, SandboxName: sb.Name})
	}
	return sb, err
}

// findStoppable is [sandboxFinder.findOwnOrAsAdmin] without the orders that are yet to be committed.
func (f *sandboxFinder) findStoppable(caller Caller, ref, event string) (sandbox.Record, error) {
	sb, err := f.findOwnOrAsAdmin(caller, ref, event)
	if err != nil {
		return sandbox.Record{}, err
	}
	return f.catalog.Sandbox(sb.ID)
}
