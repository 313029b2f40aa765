package control

import (
	"context"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

const maxSharedWith = 64

// mayUse says who can get inside a sandbox. An admin can't, as such.
func mayUse(user string, sb sandbox.Record) bool {
	return sb.CreatedBy == user || slices.Contains(sb.SharedWith, user)
}

func errPrivate(sb sandbox.Record) error {
	return warren.Errorf(warren.ErrForbidden, "sandbox %s is private to %s; an admin can see it, stop or pause it, cut its network, revoke its URLs and delete it", sb.ID, sb.CreatedBy)
}

// usableSandbox is [Control.Sandbox] for what its creator, and those it is shared with, may do.
func (c *Control) usableSandbox(caller Caller, ref string) (sandbox.Record, error) {
	sb, err := c.findSandbox(caller, ref)
	if err == nil && !mayUse(caller.User, sb) {
		return sandbox.Record{}, errPrivate(sb)
	}
	return sb, err
}

// CheckShare returns an error once the caller can no longer get inside a sandbox. It is for a request that lasts.
func (c *Control) CheckShare(caller Caller, id string) error {
	sb := c.catalog.PeekSandbox(strings.ToLower(id))
	if sb.ID != "" && !mayUse(caller.User, sb) {
		return warren.Errorf(warren.ErrForbidden, "the sandbox is no longer shared with you")
	}
	return nil
}

// SharedSandboxes lists the sandboxes that others have shared with the caller.
func (c *Control) SharedSandboxes(caller Caller) (list []warren.Sandbox) {
	for _, sb := range c.catalog.Sandboxes() {
		if slices.Contains(sb.SharedWith, caller.User) {
			list = append(list, c.seenBy(caller, sb))
		}
	}
	return list
}

// ShareSandbox lets another user inside a sandbox.
func (c *Control) ShareSandbox(ctx context.Context, caller Caller, ref, user string) error {
	sb, err := c.ownSandbox(caller, ref)
	if err != nil {
		return err
	}
	if user == caller.User || !c.hasKey(user) {
		return warren.Invalidf("user", "there is no other user %.140q; an admin makes one with `warren key create`", user)
	}
	_, err = c.catalog.ChangeAccess(ctx, sb.ID, func(sb *sandbox.Record) error {
		if !mayUse(user, *sb) {
			sb.SharedWith, sb.UpdatedBy = append(sb.SharedWith, user), caller.User
		}
		if len(sb.SharedWith) > maxSharedWith {
			return warren.Errorf(warren.ErrConflict, "a sandbox can be shared with up to %d users", maxSharedWith)
		}
		return nil
	})
	return err
}

// UnshareSandbox takes a user's access back, and ends the URLs that they made.
func (c *Control) UnshareSandbox(ctx context.Context, caller Caller, ref, user string) error {
	sb, err := c.ownSandbox(caller, ref)
	if err != nil {
		return err
	}
	_, err = c.catalog.ChangeAccess(ctx, sb.ID, func(sb *sandbox.Record) error {
		i := slices.Index(sb.SharedWith, user)
		if i < 0 {
			// A misspelt name must not look like access that was taken back.
			return warren.Errorf(warren.ErrNotFound, "sandbox %q is not shared with %.140q", sb.Name, user)
		}
		sb.SharedWith, sb.UpdatedBy = slices.Delete(sb.SharedWith, i, i+1), caller.User
		sb.Links = slices.DeleteFunc(sb.Links, func(l sandbox.Link) bool { return l.CreatedBy == user })
		return nil
	})
	return err
}
