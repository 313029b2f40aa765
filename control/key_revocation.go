package control

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

// keyedLinksVersion is the first version of the catalog in which a link names its key.
const keyedLinksVersion = 8

var errKeyRevoked = warren.Errorf(warren.ErrUnauthenticated,
	"the API key has been revoked; an admin can make another with `warren key create`")

// Check returns an error once the caller's key has been revoked. It is for a request that lasts.
func (ks *Keys) Check(caller Caller) error {
	if ks.revoked(caller.KeyID) {
		return errKeyRevoked
	}
	return nil
}

func (ks *Keys) revoked(id string) bool {
	_, pending := ks.revoking.Load(id)
	return pending || !ks.catalog.HasKey(id)
}

// linkRevoked reports whether the key that made a link's tokens is gone.
func (ks *Keys) linkRevoked(l sandbox.Link) bool {
	if l.KeyID != "" {
		return ks.revoked(l.KeyID)
	}
	// A revocation deletes the links that name no key, but it may still be waiting for a quorum, or an earlier release may have made it.
	makers := slices.DeleteFunc(ks.catalog.KeysOf(l.CreatedBy), func(k catalog.Key) bool { return !k.MayHaveMade(l) })
	return len(makers) == 0 || slices.ContainsFunc(makers, func(k catalog.Key) bool { return ks.revoked(k.ID) })
}

// Revoke ends one of the keys that [Keys.List] shows the caller, and with it the key's open requests and URLs.
// Without a quorum it does so on this node alone, and returns a [warren.ErrUnavailable] that says so.
func (ks *Keys) Revoke(ctx context.Context, caller Caller, id string) error {
	syncErr := ks.cluster.Sync(ctx)
	if syncErr != nil && ctx.Err() != nil {
		return syncErr
	}
	key, err := ks.revocableKey(caller, id)
	if err != nil {
		return err
	}
	if !isQuorumFailure(syncErr) {
		// The request of a key that revokes itself ends halfway.
		err = ks.commitRevocation(context.WithoutCancel(ctx), caller, key)
		if !isQuorumFailure(err) {
			return err
		}
	}
	ks.revokeHere(caller, key)
	return warren.Errorf(warren.ErrUnavailable, "node %s has shut the key out, but can't reach a quorum, "+
		"so other nodes may still take it; revoke it through them too, and repeat this until it succeeds", ks.catalog.Self())
}

func isQuorumFailure(err error) bool {
	return errors.Is(err, warren.ErrUnavailable) || errors.Is(err, catalog.ErrInDoubt)
}

func (ks *Keys) revocableKey(caller Caller, id string) (catalog.Key, error) {
	if err := ks.Check(caller); err != nil {
		return catalog.Key{}, err
	}
	keys := ks.catalog.Keys()
	i := slices.IndexFunc(keys, func(k catalog.Key) bool { return k.ID == id && (caller.admin() || k.User == caller.User) })
	if i < 0 {
		return catalog.Key{}, warren.Errorf(warren.ErrNotFound, "there is no key with the id %.80q", id)
	}
	key := keys[i]
	otherAdmin := func(k catalog.Key) bool { return k.Role == warren.RoleAdmin && k.ID != id && !ks.revoked(k.ID) }
	switch {
	case key.Role == warren.RoleAdmin && !caller.admin():
		return key, warren.Errorf(warren.ErrForbidden, "only an admin key can revoke an admin key")
	case caller.NoApprove && !key.NoApprove:
		return key, warren.Errorf(warren.ErrForbidden, "a key that can't approve can't revoke one that can")
	case key.Role == warren.RoleAdmin && !slices.ContainsFunc(keys, otherAdmin):
		return key, catalog.ErrLastAdminKey
	}
	return key, nil
}

func (ks *Keys) commitRevocation(ctx context.Context, caller Caller, key catalog.Key) error {
	// The tokens go first, so that a revocation that is cut short can be repeated.
	if err := ks.revokeUnkeyedTokens(ctx, key); err != nil {
		return err
	}
	if err := ks.catalog.DeleteKey(ctx, key.ID); err != nil {
		return err
	}
	ks.auditor.record(caller, warren.Event{Type: "key.revoked", User: key.User, KeyID: key.ID})
	// The key may have made more meanwhile.
	return ks.revokeUnkeyedTokens(ctx, key)
}

// revokeUnkeyedTokens ends the tokens that name no key, if this one may have made them: join tokens, and older links.
func (ks *Keys) revokeUnkeyedTokens(ctx context.Context, key catalog.Key) error {
	if key.Role == warren.RoleAdmin && !key.NoApprove && len(ks.catalog.Cluster().Tokens) > 0 {
		_, err := ks.catalog.UpdateCluster(ctx, func(record *catalog.Cluster) error {
			record.Tokens = nil
			return nil
		})
		if err != nil {
			return err
		}
	}
	if key.NamedInLinks {
		return nil
	}
	for _, sb := range ks.catalog.Sandboxes() {
		if !slices.ContainsFunc(sb.Links, key.MayHaveMade) {
			continue
		}
		err := deleteLinks(ctx, ks.catalog, sb.ID, key.MayHaveMade)
		if err != nil && !errors.Is(err, warren.ErrNotFound) {
			return err
		}
	}
	return nil
}

// revokeHere has this node refuse a key at once, and commit that when it can. A restart forgets it.
func (ks *Keys) revokeHere(caller Caller, key catalog.Key) {
	_, pending := ks.revoking.LoadOrStore(key.ID, true)
	if pending || ks.tasks.ctx.Err() != nil {
		return
	}
	ks.log.Warn("a key is revoked on this node alone, until it has a quorum", "key", key.ID, "user", key.User, "by", caller.User)
	ks.tasks.start(func() {
		for ks.retryRevocation(caller, key) != nil {
			select {
			case <-ks.tasks.ctx.Done():
				return
			case <-time.After(time.Second):
			}
		}
		ks.revoking.Delete(key.ID)
	})
}

// retryRevocation returns nil once there is nothing more to do.
func (ks *Keys) retryRevocation(caller Caller, key catalog.Key) error {
	if err := ks.cluster.Sync(ks.tasks.ctx); err != nil {
		return err
	}
	if !ks.catalog.HasKey(key.ID) {
		return nil
	}
	// The caller's own key may have been revoked where this node couldn't hear of it.
	err := errKeyRevoked
	if ks.catalog.HasKey(caller.KeyID) {
		err = ks.commitRevocation(ks.tasks.ctx, caller, key)
	}
	if errors.Is(err, errKeyRevoked) || errors.Is(err, catalog.ErrLastAdminKey) {
		ks.log.Warn("a revocation that waited for a quorum is dropped", "key", key.ID, "by", caller.User, "reason", err)
		return nil
	}
	return err
}
