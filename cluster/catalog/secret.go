package catalog

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
)

// Secret is a secret's record.
type Secret struct {
	warren.Secret
	Value Sealed `json:"value"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

// No user's name has a slash.
func secretID(user, name string) string { return user + "/" + name }
func ownedBy(user string) indexKey      { return indexKey{"owner", user, ""} }

func (s Secret) id() string            { return secretID(s.CreatedBy, s.Name) }
func (s Secret) revision() uint64      { return s.Revision }
func (s Secret) indexKeys() []indexKey { return []indexKey{ownedBy(s.CreatedBy)} }

func (s Secret) clone() Secret {
	s.Hosts, s.Value.Data = slices.Clone(s.Hosts), slices.Clone(s.Value.Data)
	s.Labels = maps.Clone(s.Labels)
	return s
}

// putSecret compares nothing: a secret is replaced whole, so the last write wins.
func (s *state) putSecret(secret Secret, index uint64) {
	if old, ok := s.secrets.rows[secret.id()]; ok {
		secret.CreatedAt = old.CreatedAt
	}
	secret.Revision = index
	s.secrets.put(secret)
}

// Secret returns the user's secret of that name, or [warren.ErrNotFound].
func (c *Catalog) Secret(user, name string) (Secret, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.secrets.get(secretID(user, name))
}

// Secrets returns the user's secrets.
func (c *Catalog) Secrets(user string) []Secret {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.secrets.find(ownedBy(user))
}

// PutSecret adds a secret or replaces it. A leaked one can't wait, so on a full disk
// it can still be replaced by one that is short, or no longer than it was.
func (c *Catalog) PutSecret(ctx context.Context, secret Secret) error {
	now := time.Now().UTC()
	secret.CreatedAt = now
	secret.UpdatedAt = now
	secret.Revision = 0
	return c.propose(ctx, command{PutSecret: &secret})
}

// DeleteSecret removes a secret. It is no error if there is none.
func (c *Catalog) DeleteSecret(ctx context.Context, user, name string) error {
	return c.propose(ctx, command{DeleteSecret: new(secretID(user, name))})
}
