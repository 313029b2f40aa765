package catalog

import (
	"context"
	"maps"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/sandbox"
)

// SystemUser owns what Warren makes for itself. [warren.EveryUser] doesn't include it.
const SystemUser = "system"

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
	q.Limits = warren.QuotaLimits{
		Sandboxes:       clonePointer(l.Sandboxes),
		VCPUs:           clonePointer(l.VCPUs),
		MemBytes:        clonePointer(l.MemBytes),
		FSCapacityBytes: clonePointer(l.FSCapacityBytes),
	}
	return q
}

func (s *state) limitsOf(user string) (limits warren.QuotaLimits, own bool) {
	q, own := s.quotas.rows[user]
	// The default snapshot is the operator's.
	if !own && user != SystemUser {
		q = s.quotas.rows[warren.EveryUser]
	}
	return q.Limits, own
}

func (s *state) quotaOf(user string) warren.Quota {
	limits, own := s.limitsOf(user)
	return warren.Quota{
		User: user, Limits: Quota{Limits: limits}.clone().Limits, Own: own,
		Used: s.accounts.against(user, warren.UsageSteps), UsedBy: maps.Clone(s.accounts.byUser[user]),
	}
}

// fits refuses only what grows, so a user who is over a new quota can still get under it.
func fits(l warren.QuotaLimits, used, more warren.Usage) error {
	after := plus(used, more, 1)
	over := func(more, after int64, limit *int64) bool { return more > 0 && limit != nil && after > *limit }
	refuse := func(format string, limit, after any) error {
		return warren.Errorf(warren.ErrOverQuota, "the owner's quota has "+format, limit, after)
	}
	// LangSmith's SDKs tell the kinds apart by the words "count" or "limit", "cpu", "memory" and "storage".
	switch {
	case over(more.Sandboxes, after.Sandboxes, l.Sandboxes):
		return refuse("a sandbox count of %d, and this would make %d; delete some", *l.Sandboxes, after.Sandboxes)
	case over(more.VCPUs, after.VCPUs, l.VCPUs):
		return refuse("%d vCPUs, and this would make %d; stop or pause some sandboxes", *l.VCPUs, after.VCPUs)
	case over(more.MemBytes, after.MemBytes, l.MemBytes):
		return refuse("%s of memory, and this would make %s; stop or pause some sandboxes",
			bytesize.Size(*l.MemBytes), bytesize.Size(after.MemBytes))
	case over(more.FSCapacityBytes, after.FSCapacityBytes, l.FSCapacityBytes):
		return refuse("%s of storage, and this would make at least %s; delete some sandboxes, snapshots, volumes or interpreters",
			bytesize.Size(*l.FSCapacityBytes), bytesize.Size(after.FSCapacityBytes))
	}
	return nil
}

// allow says whether a user may have more of anything that doesn't give way.
func (s *state) allow(user string, more warren.Usage) error {
	return s.allowKind(user, warren.UsageSandboxes, more)
}

func (s *state) allowKind(user string, kind warren.UsageKind, more warren.Usage) error {
	limits, _ := s.limitsOf(user)
	return fits(limits, s.accounts.against(user, kind), more)
}

// countsEverything reports whether the command that is being applied is judged by all that its user has.
// The writers of earlier versions counted only sandboxes.
func (s *state) countsEverything() bool { return s.commandVersion >= 8 }

// judgeSandbox is the commit's verdict on a sandbox's change from old, which is zero for a new one.
func (s *state) judgeSandbox(old, sb StoredSandbox) error {
	if s.countsEverything() {
		return s.allowSandbox(old, sb)
	}
	limits, _ := s.limitsOf(sb.CreatedBy)
	return fits(limits, s.used[sb.CreatedBy], plus(sb.usage(), old.usage(), -1))
}

func (s *state) allowSandbox(old, sb StoredSandbox) error {
	more := plus(sb.usage(), old.usage(), -1)
	// Memory that is already saved, as when a stopped sandbox fails over to a checkpoint, is never refused.
	if sb.runs() || sb.memoryStorage() < old.memoryStorage() {
		more.FSCapacityBytes += sb.memoryStorage() - old.memoryStorage()
	}
	// A save is never refused, so readers of old versions can take a user past the quota. A restore must not then make another.
	if sb.ReadVersions != [warren.MaxVolumes]string{} && sb.Replaced && sb.Epoch > old.Epoch && sb.Node == old.Node {
		more.FSCapacityBytes = max(more.FSCapacityBytes, 1)
	}
	return s.allow(sb.CreatedBy, more)
}

// Allows says whether its owner's quota has room now for count new sandboxes like
// this one. The commit decides, and this only saves the work before it.
func (c *Catalog) Allows(record sandbox.Record, count int) error {
	sb := encodeSandbox(record, FormatVersion)
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	each := plus(sb.usage(), storage(sb.memoryStorage()), 1)
	err := c.state.allow(sb.CreatedBy, plus(warren.Usage{}, each, int64(count)))
	if err != nil {
		return err
	}
	return c.state.allowMade(sb.InterpreterID, count)
}

// AllowsStorage is [Catalog.Allows] for that many more bytes.
func (c *Catalog) AllowsStorage(user string, bytes int64) error {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.allow(user, storage(bytes))
}

// CouldRun says whether a user's quota would have room for one machine, if they had nothing else.
func (c *Catalog) CouldRun(user string, shape warren.Shape) error {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	limits, _ := c.state.limitsOf(user)
	return fits(limits, warren.Usage{}, MachineUsage(shape, 1))
}

// Quota returns the limits that apply to a user, and what they have.
func (c *Catalog) Quota(user string) warren.Quota {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.quotaOf(user)
}

// Quotas returns that of every user who has limits, or anything that counts.
func (c *Catalog) Quotas() (all []warren.Quota) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	users := slices.AppendSeq(slices.Collect(maps.Keys(c.state.quotas.rows)), maps.Keys(c.state.accounts.byUser))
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
