package warren

import "time"

// ApprovalStatus says what has been decided.
type ApprovalStatus string

// The statuses of an approval.
const (
	ApprovalPending  ApprovalStatus = "pending"
	ApprovalApproved ApprovalStatus = "approved"
	ApprovalDenied   ApprovalStatus = "denied"
)

// ApprovalScope says how far a decision reaches.
type ApprovalScope string

// The scopes of a decision.
const (
	// Once is for one request that is the same as the one shown.
	Once ApprovalScope = "once"
	// Always is for all that the sandbox sends to that host and port. For an interpreter it is
	// for every call of that tool, or every fetch from that host and port.
	Always ApprovalScope = "always"
)

// Approval is a sandbox's request to reach something outside its allow list, or an interpreter's to make
// a call. Its Host, Method, URL and Body come from hostile code, so escape them before showing them.
type Approval struct {
	ID     string         `json:"id"`
	Status ApprovalStatus `json:"status"`
	// Scope is empty while it is pending.
	Scope ApprovalScope `json:"scope,omitempty"`
	// Used says that a decision for one request has had its effect.
	Used bool `json:"used,omitempty"`

	// User owns the sandbox or the interpreter.
	User        string `json:"user"`
	SandboxID   string `json:"sandbox_id"`
	SandboxName string `json:"sandbox_name"`
	// For a call these are set, the sandbox's are empty, and Body is the start of the arguments, as JSON.
	InterpreterID   string `json:"interpreter_id,omitempty"`
	InterpreterName string `json:"interpreter_name,omitempty"`
	Tool            string `json:"tool,omitempty"`

	Host string `json:"host"`
	Port int    `json:"port"`
	// Protocol is http or https for one request. It is tls or tcp for a whole
	// connection, whose content the node doesn't see.
	Protocol string `json:"protocol"`
	Method   string `json:"method,omitempty"`
	URL      string `json:"url,omitempty"`
	// Body is the start of the request's. BodyBytes is its whole size, or -1 if that isn't known.
	Body      string `json:"body,omitempty"`
	BodyBytes int64  `json:"body_bytes,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is zero for a decision that stands until it is changed.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	DecidedAt time.Time `json:"decided_at,omitzero"`
	DecidedBy string    `json:"decided_by,omitempty"`
}
