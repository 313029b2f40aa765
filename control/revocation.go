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

// CheckKey returns an error once the caller's key has been revoked. It is for a request that lasts.
func (c *Control) CheckKey(caller Caller) error {
	if c.keyRevoked(caller.KeyID) {
		return errKeyRevoked
	}
	return nil
}

func (c *Control) keyRevoked(id string) bool {
	_, pending := c.revoking.Load(id)
	return pending || !c.catalog.HasKey(id)
}

// linkRevoked reports whether the key that made a link's tokens is gone.
func (c *Control) linkRevoked(l sandbox.Link) bool {
	if l.KeyID != "" {
		return c.keyRevoked(l.KeyID)
	}
	// A revocation deletes the links that name no key, but it may still be waiting for a quorum, or an earlier release may have made it.
	makers := slices.DeleteFunc(c.catalog.KeysOf(l.CreatedBy), func(k catalog.Key) bool { return !k.MayHaveMade(l) })
	return len(makers) == 0 || slices.ContainsFunc(makers, func(k catalog.Key) bool { return c.keyRevoked(k.ID) })
}

// RevokeKey ends one of the keys that [Control.Keys] shows the caller, and with it the key's open requests and URLs.
// Without a quorum it does so on this node alone, and returns a [warren.ErrUnavailable] that says so.
func (c *Control) RevokeKey(ctx context.Context, caller Caller, id string) error {
	syncErr := c.Sync(ctx)
	if syncErr != nil && ctx.Err() != nil {
		return syncErr
	}
	key, err := c.revocableKey(caller, id)
	if err != nil {
		return err
	}
	if !lacksQuorum(syncErr) {
		// The request of a key that revokes itself ends halfway.
		err = c.commitRevocation(context.WithoutCancel(ctx), caller, key)
		if !lacksQuorum(err) {
			return err
		}
	}
	c.revokeHere(caller, key)
	return warren.Errorf(warren.ErrUnavailable, "node %s has shut the key out, but can't reach a quorum, "+
		"so other nodes may still take it; revoke it through them too, and repeat this until it succeeds", c.catalog.Self())
}

func lacksQuorum(err error) bool {
	return errors.Is(err, warren.ErrUnavailable) || errors.Is(err, catalog.ErrInDoubt)
}

func (c *Control) revocableKey(caller Caller, id string) (catalog.Key, error) {
	if err := c.CheckKey(caller); err != nil {
		return catalog.Key{}, err
	}
	keys := c.catalog.Keys()
	i := slices.IndexFunc(keys, func(k catalog.Key) bool { return k.ID == id && (caller.admin() || k.User == caller.User) })
	if i < 0 {
		return catalog.Key{}, warren.Errorf(warren.ErrNotFound, "there is no key with the id %.80q", id)
	}
	key := keys[i]
	otherAdmin := func(k catalog.Key) bool { return k.Role == warren.RoleAdmin && k.ID != id && !c.keyRevoked(k.ID) }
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

func (c *Control) commitRevocation(ctx context.Context, caller Caller, key catalog.Key) error {
	// The tokens go first, so that a revocation that is cut short can be repeated.
	if err := c.revokeUnkeyedTokens(ctx, key); err != nil {
		return err
	}
	if err := c.catalog.DeleteKey(ctx, key.ID); err != nil {
		return err
	}
	c.record(caller, warren.Event{Type: "key.revoked", User: key.User, KeyID: key.ID})
	// The key may have made more meanwhile.
	return c.revokeUnkeyedTokens(ctx, key)
}

// revokeUnkeyedTokens ends the tokens that name no key, if this one may have made them: join tokens, and older links.
func (c *Control) revokeUnkeyedTokens(ctx context.Context, key catalog.Key) error {
	if key.Role == warren.RoleAdmin && !key.NoApprove && len(c.catalog.Cluster().Tokens) > 0 {
		_, err := c.catalog.UpdateCluster(ctx, func(record *catalog.Cluster) error {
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
	for _, sb := range c.catalog.Sandboxes() {
		if !slices.ContainsFunc(sb.Links, key.MayHaveMade) {
			continue
		}
		err := c.deleteLinks(ctx, sb.ID, key.MayHaveMade)
		if err != nil && !errors.Is(err, warren.ErrNotFound) {
			return err
		}
	}
	return nil
}

// revokeHere has this node refuse a key at once, and commit that when it can. A restart forgets it.
func (c *Control) revokeHere(caller Caller, key catalog.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, pending := c.revoking.LoadOrStore(key.ID, true)
	if pending || c.ctx.Err() != nil {
		return
	}
	c.cfg.Log.Warn("a key is revoked on this node alone, until it has a quorum", "key", key.ID, "user", key.User, "by", caller.User)
	c.workers.Go(func() {
		for c.retryRevocation(caller, key) != nil {
			select {
			case <-c.ctx.Done():
				return
			case <-time.After(time.Second):
			}
		}
		c.revoking.Delete(key.ID)
	})
}

// retryRevocation returns nil once there is nothing more to do.
func (c *Control) retryRevocation(caller Caller, key catalog.Key) error {
	if err := c.Sync(c.ctx); err != nil {
		return err
	}
	if !c.catalog.HasKey(key.ID) {
		return nil
	}
	// The caller's own key may have been revoked where this node couldn't hear of it.
	err := errKeyRevoked
	if c.catalog.HasKey(caller.KeyID) {
		err = c.commitRevocation(c.ctx, caller, key)
	}
	if errors.Is(err, errKeyRevoked) || errors.Is(err, catalog.ErrLastAdminKey) {
		c.cfg.Log.Warn("a revocation that waited for a quorum is dropped", "key", key.ID, "by", caller.User, "reason", err)
		return nil
	}
	return err
}
