package control

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// Quotas shows and sets the limits on what each user may have.
type Quotas struct {
	catalog *catalog.Catalog

	auditor *auditor
}

// List lists the caller's quota, or for an admin everyone's.
func (qs *Quotas) List(caller Caller) []warren.Quota {
	if caller.admin() {
		return slices.DeleteFunc(qs.catalog.Quotas(), func(q warren.Quota) bool { return q.User == systemUser })
	}
	return []warren.Quota{qs.catalog.Quota(caller.User)}
}

// Get returns one user's, to them or an admin.
func (qs *Quotas) Get(caller Caller, user string) (warren.Quota, error) {
	if user != caller.User && !caller.admin() {
		return warren.Quota{}, warren.Errorf(warren.ErrForbidden, "only an admin can see another user's quota")
	}
	return qs.catalog.Quota(user), checkQuotaUser(user)
}

func checkQuotaUser(user string) error {
	if user != warren.EveryUser && !userName.MatchString(user) {
		return warren.Invalidf("user", "%.140q is not a user's name, or %s for every user", user, warren.EveryUser)
	}
	return nil
}

var errQuotasAreAdmins = warren.Errorf(warren.ErrForbidden, "only an admin can change quotas")

// Set replaces a user's limits. It ends nothing that they already have.
func (qs *Quotas) Set(ctx context.Context, caller Caller, user string, limits warren.QuotaLimits) (warren.Quota, error) {
	if !caller.admin() {
		return warren.Quota{}, errQuotasAreAdmins
	}
	if user == systemUser {
		return warren.Quota{}, warren.Invalidf("user", "%s owns the default snapshot, and can have no quota", systemUser)
	}
	// A misspelt name must not look like a limit that is in force.
	if q := qs.catalog.Quota(user); user != warren.EveryUser && !q.Own && len(q.UsedBy) == 0 && !hasKey(qs.catalog, user) {
		return warren.Quota{}, warren.Invalidf("user", "there is no user %.140q; an admin makes one with `warren key create`", user)
	}
	for field, limit := range map[string]*int64{
		"sandboxes":         limits.Sandboxes,
		"vcpus":             limits.VCPUs,
		"mem_bytes":         limits.MemBytes,
		"fs_capacity_bytes": limits.FSCapacityBytes,
	} {
		if limit != nil && *limit < 0 {
			return warren.Quota{}, warren.Invalidf(field, "%s can't be negative; leave it out for no limit", field)
		}
	}
	if err := qs.catalog.PutQuota(ctx, catalog.Quota{User: user, Limits: limits}); err != nil {
		return warren.Quota{}, err
	}
	text, _ := json.Marshal(limits)
	qs.auditor.record(caller, warren.Event{Type: "quota.set", User: user, Message: string(text)})
	return qs.catalog.Quota(user), nil
}

// Delete removes a user's own limits, after which those for every user apply.
func (qs *Quotas) Delete(ctx context.Context, caller Caller, user string) error {
	if !caller.admin() {
		return errQuotasAreAdmins
	} else if !qs.catalog.Quota(user).Own {
		return warren.Errorf(warren.ErrNotFound, "no quota is set for %.140q", user)
	}
	err := qs.catalog.DeleteQuota(ctx, user)
	if err == nil {
		qs.auditor.record(caller, warren.Event{Type: "quota.deleted", User: user})
	}
	return err
}
