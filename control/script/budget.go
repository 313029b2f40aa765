package script

import (
	"errors"
	"sync"
)

// The most that a node holds of what servers and guests have answered, until the scripts have it.
const (
	maxHeldForUser = 64 << 20
	maxHeld        = 256 << 20
	// maxResultsInStep leaves the rest of the results for the next.
	maxResultsInStep = 16 << 20
)

var errCrowded = errors.New("it was made, and its answer was dropped, because the node already holds as many answers as it will; " +
	"make fewer large calls at once")

// budget is charged as bytes arrive, so a call that is only slow takes none of it.
type budget struct {
	mu     sync.Mutex
	total  int
	byUser map[string]int
}

// Holding is one call's share of the node's memory. It is for one goroutine at a time.
type Holding struct {
	budget *budget
	user   string
	bytes  int
}

// Hold returns an empty one, which must be released.
func (s *Service) Hold(user string) *Holding { return &Holding{budget: &s.budget, user: user} }

// Take reports whether there is room for more.
func (h *Holding) Take(bytes int) bool {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.total+bytes > maxHeld || b.byUser[h.user]+bytes > maxHeldForUser {
		return false
	}
	h.bytes += bytes
	b.total += bytes
	b.byUser[h.user] += bytes
	return true
}

// Release gives it all back.
func (h *Holding) Release() {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total -= h.bytes
	b.byUser[h.user] -= h.bytes
	h.bytes = 0
	if b.byUser[h.user] == 0 {
		delete(b.byUser, h.user)
	}
}

// Weight is about what text takes as JSON, where a control character is six bytes.
func Weight(text []byte) int {
	weight := len(text)
	for _, c := range text {
		if c < ' ' && c != '\n' && c != '\r' && c != '\t' {
			weight += 5
		}
	}
	return weight
}
