package control

import (
	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control/audit"
)

// Caller is who asks for an operation.
type Caller struct {
	User string
	Role warren.Role
	// NoApprove is that of the key.
	NoApprove bool
	// KeyID is empty for what the node does in a user's name.
	KeyID string
}

func (c Caller) admin() bool { return c.Role == warren.RoleAdmin }

func checkAllUsers(caller Caller, allUsers bool) error {
	if allUsers && !caller.admin() {
		return warren.Errorf(warren.ErrForbidden, "only an admin can list what other users have")
	}
	return nil
}

// auditor writes what callers do to the audit log.
type auditor struct {
	auditLog *audit.Log
}

// record writes an event that a caller brought about.
func (a *auditor) record(caller Caller, e warren.Event) {
	e.Actor = caller.User
	a.auditLog.Record(e)
}
