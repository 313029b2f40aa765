package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

// Quota is the record of one user's limits, or of [warren.EveryUser]'s.
type Quota struct {
	User   string             `json:"user"`
	Limits warren.QuotaLimits `json:"limits"`
}

func (q Quota) id() string            { return q.User }
func (q Quota) revision() uint64      { return 0 }
func (q Quota) indexKeys() []indexKey { return nil }

func (q Quota) clone() Quota {
	l := q.Limits
	q.Limits = warren.QuotaLimits{Sandboxes: clonePointer(l.Sandboxes), VCPUs: clonePointer(l.VCPUs), MemBytes: clonePointer(l.MemBytes), FSCapacityBytes: clonePointer(l.FSCapacityBytes)}
	return q
}

// usage counts a sandbox that is being paused or moved as running, since it runs on if that fails.
// Old commands are judged by this, so it changes only with the format's version.
func (s Sandbox) usage() (u warren.Usage) {
	if s.ID == "" || s.Status == warren.SandboxDeleting {
		return u
	}
	u.Sandboxes, u.FSCapacityBytes = 1, s.FSCapacityBytes
	if s.Status == warren.SandboxProvisioning || s.Status == warren.SandboxReady || s.Pausing || s.Leaving {
		u.VCPUs, u.MemBytes = int64(max(s.VCPUs, s.Held.VCPUs)), max(s.MemBytes, s.Held.MemBytes)
	}
	return u
}

func plus(u, more warren.Usage, times int64) warren.Usage {
	return warren.Usage{
		Sandboxes: u.Sandboxes + times*more.Sandboxes, VCPUs: u.VCPUs + times*more.VCPUs,
		MemBytes: u.MemBytes + times*more.MemBytes, FSCapacityBytes: u.FSCapacityBytes + times*more.FSCapacityBytes,
	}
}

// count keeps each user's sum and each node's, so that no commit has to add up their sandboxes.
func (s *state) count(sb Sandbox, times int64) {
	add := func(sums map[string]warren.Usage, name string) {
		if sums[name] = plus(sums[name], sb.usage(), times); sums[name] == (warren.Usage{}) {
			delete(sums, name)
		}
	}
	add(s.used, sb.CreatedBy)
	add(s.load, sb.Node)
}

func (s *state) quotaOf(user string) warren.Quota {
	q, own := s.quotas.rows[user]
	if !own {
		q = s.quotas.rows[warren.EveryUser]
	}
	return warren.Quota{User: user, Limits: q.clone().Limits, Own: own, Used: s.used[user]}
}

// allow refuses only what grows, so a user who is over a new quota can still get under it.
func (s *state) allow(user string, more warren.Usage) error {
	q := s.quotaOf(user)
	after := plus(q.Used, more, 1)
	over := func(more, after int64, limit *int64) bool { return more > 0 && limit != nil && after > *limit }
	// LangSmith's SDKs tell the kinds apart by the words "count" or "limit", "cpu", "memory" and "storage".
	switch l := q.Limits; {
	case over(more.Sandboxes, after.Sandboxes, l.Sandboxes):
		return warren.Errorf(warren.ErrOverQuota, "the owner's quota has a sandbox count of %d, and this would make %d; delete some", *l.Sandboxes, after.Sandboxes)
	case over(more.VCPUs, after.VCPUs, l.VCPUs):
		return warren.Errorf(warren.ErrOverQuota, "the owner's quota has %d vCPUs, and this would make %d; stop or pause some sandboxes", *l.VCPUs, after.VCPUs)
	case over(more.MemBytes, after.MemBytes, l.MemBytes):
		return warren.Errorf(warren.ErrOverQuota, "the owner's quota has %s of memory, and this would make %s; stop or pause some sandboxes", bytesize.Size(*l.MemBytes), bytesize.Size(after.MemBytes))
	case over(more.FSCapacityBytes, after.FSCapacityBytes, l.FSCapacityBytes):
		return warren.Errorf(warren.ErrOverQuota, "the owner's quota has %s of storage, and this would make %s; delete some sandboxes", bytesize.Size(*l.FSCapacityBytes), bytesize.Size(after.FSCapacityBytes))
	}
	return nil
}

// Allows says whether its owner's quota has room now for count new sandboxes like
// this one. The commit decides, and this only saves the work before it.
func (c *Catalog) Allows(sb Sandbox, count int) error {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return cmp.Or(c.state.allow(sb.CreatedBy, plus(warren.Usage{}, sb.usage(), int64(count))), c.state.allowMade(sb.InterpreterID, count))
}

// Quota returns the limits that apply to a user, and what they have.
func (c *Catalog) Quota(user string) warren.Quota {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.quotaOf(user)
}

// Quotas returns that of every user who has limits or sandboxes.
func (c *Catalog) Quotas() (all []warren.Quota) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	users := slices.AppendSeq(slices.Collect(maps.Keys(c.state.quotas.rows)), maps.Keys(c.state.used))
	slices.Sort(users)
	for _, user := range slices.Compact(users) {
		all = append(all, c.state.quotaOf(user))
	}
	return all
}

// PutQuota replaces a user's limits.
func (c *Catalog) PutQuota(ctx context.Context, q Quota) error {
	return c.propose(ctx, command{PutQuota: &q})
}

// DeleteQuota removes a user's limits. It is no error if there are none.
func (c *Catalog) DeleteQuota(ctx context.Context, user string) error {
	return c.propose(ctx, command{DeleteQuota: &user})
}
