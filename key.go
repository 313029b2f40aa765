package warren

import (
	"encoding/hex"
	"strings"
	"time"
)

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

const e2bKeyPrefix = "e2b_"

// KeyForE2B spells a key's secret in the only form that E2B's older SDKs accept. A node takes both spellings.
func KeyForE2B(secret string) string {
	return e2bKeyPrefix + hex.EncodeToString([]byte(KeyFromE2B(secret)))
}

// KeyFromE2B undoes [KeyForE2B]. Any other secret stays as it is.
func KeyFromE2B(secret string) string {
	digits, spelled := strings.CutPrefix(secret, e2bKeyPrefix)
	if plain, err := hex.DecodeString(digits); spelled && err == nil {
		return string(plain)
	}
	return secret
}
