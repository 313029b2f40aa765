package warren

import "time"

// Role says what a key may do beyond using its user's own things.
type Role string

// The roles of a key.
const (
	// RoleMember has only what its user created, and shared snapshots.
	RoleMember Role = "member"
	// RoleAdmin also manages keys, and lists and deletes any sandbox or snapshot.
	RoleAdmin Role = "admin"
)

// Key is an API key. Warren stores only its hash.
type Key struct {
	ID   string `json:"id"`
	User string `json:"user"`
	Role Role   `json:"role"`
	// NoApprove keeps the key from deciding approvals, and from changing what a
	// sandbox that uses them may reach. Give an agent such a key.
	NoApprove bool `json:"no_approve,omitempty"`
	// Node is set on the key that a node made for its admin.key.
	Node string `json:"node,omitempty"`
	// Secret is set only in the reply that creates the key.
	Secret    string    `json:"key,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}
