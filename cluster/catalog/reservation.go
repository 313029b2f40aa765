package catalog

import (
	"errors"

	"github.com/warren-sandbox/warren"
)

// Reservation is the part of a user's quota that a node takes for something with no record of its own.
type Reservation struct {
	ID    string           `json:"id"`
	User  string           `json:"user"`
	Node  string           `json:"node"`
	Kind  warren.UsageKind `json:"kind"`
	Usage warren.Usage     `json:"usage"`
}

func (r Reservation) id() string            { return r.ID }
func (r Reservation) revision() uint64      { return 0 }
func (r Reservation) indexKeys() []indexKey { return []indexKey{onNode(r.Node)} }
func (r Reservation) clone() Reservation    { return r }

func (s *state) putReservation(Reservation) error { return errors.ErrUnsupported }

// holds has the reservations that this process is using. The zero value is ready.
type holds struct{}

// accounts has what each user has, by kind.
type accounts struct{}

// recount derives the sums from the tables, and has the tables keep them up to date.
func (s *state) recount() {
	s.used, s.load = map[string]warren.Usage{}, map[string]warren.Usage{}
	s.sandboxes.count = s.count
	for _, sb := range s.sandboxes.rows {
		s.count(sb, 1)
	}
}
