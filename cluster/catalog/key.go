package catalog

import (
	"context"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

// Key is an API key's record. Its Secret is never stored.
type Key struct {
	warren.Key
	// Hash is the digest by which the secret is recognized.
	Hash string `json:"hash"`
	// NamedInLinks says that the key is younger than every link that names no key, and so made none of those.
	NamedInLinks bool `json:"named_in_links,omitempty" since:"8"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

// ErrLastAdminKey is a [warren.ErrConflict].
var ErrLastAdminKey = warren.Errorf(warren.ErrConflict, "that is the last admin key; create another before you revoke it")

// MayHaveMade reports whether a link names no key, and may have tokens that this one made.
func (k Key) MayHaveMade(l sandbox.Link) bool {
	return l.KeyID == "" && l.CreatedBy == k.User && !k.NamedInLinks
}

func (k Key) id() string       { return k.ID }
func (k Key) revision() uint64 { return k.Revision }
func (k Key) clone() Key       { return k }

func (k Key) indexKeys() []indexKey {
	return []indexKey{hashed(k.Hash), inRole(k.Role), createdBy(k.User)}
}

func hashed(hash string) indexKey      { return indexKey{"hash", "", hash} }
func inRole(role warren.Role) indexKey { return indexKey{"role", "", string(role)} }

func (s *state) putKey(key Key, index uint64) error {
	if err := s.keys.admit(key); err != nil {
		return err
	}
	if s.keys.taken(hashed(key.Hash), key.ID) {
		return warren.Errorf(warren.ErrConflict, "another key has the same secret")
	}
	key.Revision = index
	s.keys.put(key)
	return nil
}

func (s *state) deleteKey(id string) error {
	key, err := s.keys.get(id)
	if err != nil {
		return err
	}
	if key.Role == warren.RoleAdmin && !s.keys.taken(inRole(warren.RoleAdmin), id) {
		return ErrLastAdminKey
	}
	s.keys.remove(id)
	return nil
}

// KeyHashed returns the key with that hash, or [warren.ErrNotFound].
func (c *Catalog) KeyHashed(hash string) (Key, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.keys.one(hashed(hash))
}

// Key returns the key with that id, or [warren.ErrNotFound].
func (c *Catalog) Key(id string) (Key, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.keys.get(id)
}

// Keys returns every key.
func (c *Catalog) Keys() []Key {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.keys.all()
}

// KeysOf returns a user's keys.
func (c *Catalog) KeysOf(user string) []Key {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.keys.find(createdBy(user))
}

// HasKey reports whether there is a key with that id.
func (c *Catalog) HasKey(id string) bool {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	_, found := c.state.keys.rows[id]
	return found
}

// CreateKey adds a key, without its secret.
func (c *Catalog) CreateKey(ctx context.Context, key Key) error {
	key.Secret, key.Revision = "", 0
	stampNew(&key.CreatedAt)
	return c.propose(ctx, command{PutKey: &key})
}

// DeleteKey revokes a key, or returns [ErrLastAdminKey].
func (c *Catalog) DeleteKey(ctx context.Context, id string) error {
	return c.propose(ctx, command{DeleteKey: &id})
}
