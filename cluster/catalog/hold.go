package catalog

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/turn"
)

const (
	// meterStep is the least that a [Meter] takes ahead while there is room, so that it makes few commits.
	meterStep = 4 << 20
	// leaderWaitForHold keeps the work that has a [Hold] from standing still while there is no leader.
	leaderWaitForHold = 2 * time.Second
)

// holds has the ids of the reservations that this process is using. The zero value is ready.
type holds struct{ sync.Map }

var errReleased = warren.Errorf(warren.ErrOverQuota, "the work has outlasted its share of its owner's quota")

// Hold is a node's handle on one [Reservation]. It is safe for concurrent use, and must be released.
//
// Only a quota makes its methods fail. While the catalog can take no change, they go by this node's copy of it.
type Hold struct {
	catalog *Catalog

	mu       turn.Lock
	wanted   Reservation
	released bool
}

// Hold returns one that takes nothing yet. No other may have its id until it is released.
func (c *Catalog) Hold(id, user string, kind warren.UsageKind) *Hold {
	c.holds.Store(id, true)
	return &Hold{catalog: c, wanted: Reservation{ID: id, User: user, Node: c.node, Kind: kind}}
}

// Set changes what is held, or returns [warren.ErrOverQuota]. Less is never refused.
func (h *Hold) Set(ctx context.Context, usage warren.Usage) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.set(ctx, usage)
}

// Add is [Hold.Set] for more than is held now.
func (h *Hold) Add(ctx context.Context, more warren.Usage) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.set(ctx, plus(h.wanted.Usage, more, 1))
}

func (h *Hold) set(ctx context.Context, usage warren.Usage) error {
	if h.released {
		return errReleased
	}
	c, r := h.catalog, h.wanted
	r.Usage = usage
	c.state.mu.RLock()
	stored, err := c.state.reservations.rows[r.ID], c.state.allowReservation(r)
	c.state.mu.RUnlock()
	if err == nil && stored.Usage != usage && c.Version() >= 8 {
		err = c.commitReservation(ctx, r)
	}
	if errors.Is(err, warren.ErrOverQuota) {
		return err
	}
	h.wanted = r
	return nil
}

func (c *Catalog) commitReservation(ctx context.Context, r Reservation) error {
	ctx, cancel := context.WithTimeout(ctx, leaderWaitForHold)
	defer cancel()
	if r.Usage == (warren.Usage{}) {
		return c.propose(ctx, command{DeleteReservation: &r.ID})
	}
	return c.propose(ctx, command{PutReservation: &r})
}

// Release gives it all back. If that can't be committed now, [Catalog.DropStaleReservations] does so later.
func (h *Hold) Release(ctx context.Context) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released {
		return
	}
	_ = h.set(context.WithoutCancel(ctx), warren.Usage{})
	h.released = true
	h.catalog.holds.Delete(h.wanted.ID)
}

// Exceeded reports whether the user is over their quota in something that is held, less all that gives way to this kind.
func (h *Hold) Exceeded() bool {
	h.mu.Lock()
	r := h.wanted
	h.mu.Unlock()
	s := h.catalog.state
	s.mu.RLock()
	defer s.mu.RUnlock()
	limits, _ := s.limitsOf(r.User)
	others := plus(s.accounts.against(r.User, r.Kind), s.reservations.rows[r.ID].Usage, -1)
	return fits(limits, others, r.Usage) != nil
}

// storageLeft may be negative.
func (h *Hold) storageLeft() int64 {
	s := h.catalog.state
	s.mu.RLock()
	defer s.mu.RUnlock()
	limits, _ := s.limitsOf(h.wanted.User)
	if limits.FSCapacityBytes == nil {
		return math.MaxInt64
	}
	return *limits.FSCapacityBytes - s.accounts.against(h.wanted.User, h.wanted.Kind).FSCapacityBytes
}

// Meter takes storage in a [Hold] for one thing that grows. It is safe for concurrent use.
type Meter struct {
	hold *Hold
	// The hold's lock guards these.
	taken   int64
	refusal error
}

// Meter returns one that has taken nothing yet.
func (h *Hold) Meter() *Meter { return &Meter{hold: h} }

// Reach has at least that many bytes held for the thing. Once it has been refused, it always is.
func (m *Meter) Reach(ctx context.Context, bytes int64) error {
	h := m.hold
	h.mu.Lock()
	defer h.mu.Unlock()
	if m.refusal != nil || bytes <= m.taken {
		return m.refusal
	}
	need := bytes - m.taken
	ahead := min(max(bytes/8, meterStep), max(h.storageLeft()-need, 0)/2)
	for _, more := range []int64{need + ahead, need} {
		m.refusal = h.set(ctx, plus(h.wanted.Usage, storage(more), 1))
		if m.refusal == nil {
			m.taken += more
			break
		}
	}
	return m.refusal
}

// User is whose quota it takes from.
func (m *Meter) User() string {
	m.hold.mu.Lock()
	defer m.hold.mu.Unlock()
	return m.hold.wanted.User
}
