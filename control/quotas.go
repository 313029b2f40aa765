package control

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// Quotas lists the caller's quota, or for an admin everyone's.
func (c *Control) Quotas(caller Caller) []warren.Quota {
	if caller.admin() {
		return slices.DeleteFunc(c.catalog.Quotas(), func(q warren.Quota) bool { return q.User == systemUser })
	}
	return []warren.Quota{c.catalog.Quota(caller.User)}
}

// Quota returns one user's, to them or an admin.
func (c *Control) Quota(caller Caller, user string) (warren.Quota, error) {
	if user != caller.User && !caller.admin() {
		return warren.Quota{}, warren.Errorf(warren.ErrForbidden, "only an admin can see another user's quota")
	}
	return c.catalog.Quota(user), checkQuotaUser(user)
}

func checkQuotaUser(user string) error {
	if user != warren.EveryUser && !userName.MatchString(user) {
		return warren.Invalidf("user", "%.140q is not a user's name, or %s for every user", user, warren.EveryUser)
	}
	return nil
}

var errQuotasAreAdmins = warren.Errorf(warren.ErrForbidden, "only an admin can change quotas")

// SetQuota replaces a user's limits. It ends nothing that they already have.
func (c *Control) SetQuota(ctx context.Context, caller Caller, user string, limits warren.QuotaLimits) (warren.Quota, error) {
	if !caller.admin() {
		return warren.Quota{}, errQuotasAreAdmins
	}
	if user == systemUser {
		return warren.Quota{}, warren.Invalidf("user", "%s owns the default snapshot, and can have no quota", systemUser)
	}
	// A misspelt name must not look like a limit that is in force.
	if q := c.catalog.Quota(user); user != warren.EveryUser && !q.Own && len(q.UsedBy) == 0 && !c.hasKey(user) {
		return warren.Quota{}, warren.Invalidf("user", "there is no user %.140q; an admin makes one with `warren key create`", user)
	}
	for field, limit := range map[string]*int64{"sandboxes": limits.Sandboxes, "vcpus": limits.VCPUs, "mem_bytes": limits.MemBytes, "fs_capacity_bytes": limits.FSCapacityBytes} {
		if limit != nil && *limit < 0 {
			return warren.Quota{}, warren.Invalidf(field, "%s can't be negative; leave it out for no limit", field)
		}
	}
	if err := c.catalog.PutQuota(ctx, catalog.Quota{User: user, Limits: limits}); err != nil {
		return warren.Quota{}, err
	}
	text, _ := json.Marshal(limits)
	c.record(caller, warren.Event{Type: "quota.set", User: user, Message: string(text)})
	return c.catalog.Quota(user), nil
}

// DeleteQuota removes a user's own limits, after which those for every user apply.
func (c *Control) DeleteQuota(ctx context.Context, caller Caller, user string) error {
	if !caller.admin() {
		return errQuotasAreAdmins
	} else if !c.catalog.Quota(user).Own {
		return warren.Errorf(warren.ErrNotFound, "no quota is set for %.140q", user)
	}
	err := c.catalog.DeleteQuota(ctx, user)
	if err == nil {
		c.record(caller, warren.Event{Type: "quota.deleted", User: user})
	}
	return err
}
