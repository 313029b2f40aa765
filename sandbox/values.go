package sandbox

import "time"

// The catalog stores the small types of this file as they are, so a new field here needs a new version of its format.

// Sealed is a secret, encrypted under a key that the catalog doesn't hold.
type Sealed struct {
	KeyID string `json:"key_id"`
	Data  []byte `json:"data"`
}

// Idempotency is what a retry of a create is known by.
type Idempotency struct {
	// Key is its caller's choice.
	Key string `json:"key"`
	// Request is a digest of the settings that it asked for.
	Request string `json:"request"`
}

// Link stands for all the tokens that one key has made for one port, or with port 0 for downloads and for its address.
// The tokens name its ID, and are good only while the link and the key exist.
type Link struct {
	ID        string    `json:"id"`
	Port      int       `json:"port"`
	CreatedBy string    `json:"created_by"`
	CreatedAt time.Time `json:"created_at"`
	// KeyID is empty in a link from before version 8, which stands for all its user's keys of that time.
	KeyID string `json:"key_id,omitempty" since:"8"`
	// ExpiresAt is when the last token for a port expires.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// Public opens every port to whoever knows the sandbox's address. Only a link with port 0 has it.
	Public bool `json:"public,omitempty" since:"12"`
}

// Serving reports whether the link is to a port, and has a token that is good at that time.
func (l Link) Serving(now time.Time) bool { return l.Port != 0 && now.Before(l.ExpiresAt) }

// Ports says how the node speaks to the servers that are reached by a sandbox's address.
type Ports struct {
	// Host replaces that of each request, with the port in place of ${PORT}.
	Host string `json:"host,omitempty"`
	// HTTPS has the ports whose servers speak TLS.
	HTTPS []int `json:"https,omitempty"`
}

// Replica is a capture of a sandbox that can be sent to other nodes.
type Replica struct {
	Digest  string    `json:"digest"`
	TakenAt time.Time `json:"taken_at"`
	// UpToDate says that the sandbox hasn't run since. Any other replica is a checkpoint, which only a failover uses.
	UpToDate bool `json:"whole,omitempty"`
	// Needs is zero if the replica holds no memory.
	Needs Platform `json:"needs,omitzero"`
	// Holders are the nodes that have its files.
	Holders []string `json:"holders"`
}

// Platform is what saved memory depends on. The zero value stands for a disk alone.
type Platform struct {
	// VMM is a hypervisor and its release.
	VMM string `json:"vmm"`
	// CPU has the processor's vendor and features, with spaces between.
	CPU string `json:"cpu,omitempty"`
}
