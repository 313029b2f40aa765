package catalog

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// SystemKey is a secret that the cluster made for itself. A purpose can have
// several, so that a new one comes into use while the old is still honoured.
type SystemKey struct {
	ID        string    `json:"id"`
	Purpose   string    `json:"purpose"`
	Secret    Sealed    `json:"secret"`
	CreatedAt time.Time `json:"created_at"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

func (k SystemKey) id() string            { return k.ID }
func (k SystemKey) revision() uint64      { return k.Revision }
func (k SystemKey) indexKeys() []indexKey { return []indexKey{serving(k.Purpose)} }

func (k SystemKey) clone() SystemKey {
	k.Secret.Data = slices.Clone(k.Secret.Data)
	return k
}

func serving(purpose string) indexKey { return indexKey{"purpose", "", purpose} }

func (s *state) putSystemKey(key SystemKey, index uint64) error {
	if err := s.systemKeys.admit(key); err != nil {
		return err
	}
	key.Revision = index
	s.systemKeys.put(key)
	return nil
}

// SystemKeys returns the keys for a purpose, newest first.
func (c *Catalog) SystemKeys(purpose string) []SystemKey {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	keys := c.state.systemKeys.find(serving(purpose))
	slices.SortFunc(keys, func(a, b SystemKey) int { return cmp.Compare(b.Revision, a.Revision) })
	return keys
}

// CreateSystemKey adds a key.
func (c *Catalog) CreateSystemKey(ctx context.Context, key SystemKey) error {
	key.Revision = 0
	stampNew(&key.CreatedAt)
	return c.create(ctx, command{PutSystemKey: &key})
}
