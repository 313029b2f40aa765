package warren

import "time"

// Secret is a value that the node can add to its owner's sandboxes' requests. The
// value itself is never returned.
type Secret struct {
	Name string `json:"name"`
	// Hosts has the hosts and *.domains that it may be sent to. One that was made through E2B's protocol may have "*", for any.
	Hosts []string `json:"hosts"`
	// Labels are E2B's metadata.
	Labels map[string]string `json:"labels,omitempty" since:"12"`
	// Updates counts the times that it has been replaced.
	Updates   int       `json:"updates,omitempty" since:"12"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	CreatedBy string    `json:"created_by"`
}
