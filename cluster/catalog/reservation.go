package catalog

import (
	"context"

	"github.com/warren-sandbox/warren"
)

// Reservation is the part of a user's quota that a node takes for something with no record of its own.
// One that has a snapshot's id ends in the commit that gives that snapshot its size.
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

func (s *state) allowReservation(r Reservation) error {
	return s.allowKind(r.User, r.Kind, plus(r.Usage, s.reservations.rows[r.ID].Usage, -1))
}

func (s *state) putReservation(r Reservation) error {
	if err := s.allowReservation(r); err != nil {
		return err
	}
	s.reservations.put(r)
	return nil
}

// DropStaleReservations frees what this node held before it restarted, what it couldn't free at the time,
// and what the nodes that are lost or removed held.
func (c *Catalog) DropStaleReservations(ctx context.Context) error {
	var stale []string
	c.state.mu.RLock()
	for id, r := range c.state.reservations.rows {
		_, inUse := c.holds.Load(id)
		if r.Node == c.node && !inUse || r.Node != c.node && !c.state.nodes.rows[r.Node].Present() {
			stale = append(stale, id)
		}
	}
	c.state.mu.RUnlock()
	for _, id := range stale {
		if err := c.propose(ctx, command{DeleteReservation: &id}); err != nil {
			return err
		}
	}
	return nil
}
