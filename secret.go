package warren

import "time"

// Secret is a value that the node can add to its owner's sandboxes' requests. The
// value itself is never returned.
type Secret struct {
	Name string `json:"name"`
	// Hosts has the hosts and *.domains that it may be sent to.
	Hosts     []string  `json:"hosts"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	CreatedBy string    `json:"created_by"`
}
