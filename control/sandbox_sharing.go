package control

import (
	"context"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

const maxSharedWith = 64

// Sharing lets other users inside a sandbox, and takes that back.
type Sharing struct {
	catalog *catalog.Catalog

	sandboxFinder *sandboxFinder
	views         *sandboxViews
}

// Check returns an error once the caller can no longer get inside a sandbox. It is for a request that lasts.
func (s *Sharing) Check(caller Caller, id string) error {
	sb := s.catalog.PeekSandbox(strings.ToLower(id))
	if sb.ID != "" && !mayUse(caller.User, sb) {
		return warren.Errorf(warren.ErrForbidden, "the sandbox is no longer shared with you")
	}
	return nil
}

// List lists the sandboxes that others have shared with the caller.
func (s *Sharing) List(caller Caller) (list []warren.Sandbox) {
	for _, sb := range s.catalog.Sandboxes() {
		if slices.Contains(sb.SharedWith, caller.User) {
			list = append(list, s.views.seenBy(caller, sb))
		}
	}
	return list
}

// Share lets another user inside a sandbox.
func (s *Sharing) Share(ctx context.Context, caller Caller, ref, user string) error {
	sb, err := s.sandboxFinder.findOwn(caller, ref)
	if err != nil {
		return err
	}
	if user == caller.User || !hasKey(s.catalog, user) {
		return warren.Invalidf("user", "there is no other user %.140q; an admin makes one with `warren key create`", user)
	}
	_, err = s.catalog.ChangeAccess(ctx, sb.ID, func(sb *sandbox.Record) error {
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

// Unshare takes a user's access back, and ends the URLs that they made.
func (s *Sharing) Unshare(ctx context.Context, caller Caller, ref, user string) error {
	sb, err := s.sandboxFinder.findOwn(caller, ref)
	if err != nil {
		return err
	}
	_, err = s.catalog.ChangeAccess(ctx, sb.ID, func(sb *sandbox.Record) error {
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
