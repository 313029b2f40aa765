package catalog

import (
	"context"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

// Registry is the record of a registry login.
type Registry struct {
	warren.Registry
	// Login holds the user name and password.
	Login Sealed `json:"login"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

// Sealed is a secret, encrypted under a key that the catalog doesn't hold.
type Sealed = sandbox.Sealed

func (r Registry) id() string       { return r.ID }
func (r Registry) revision() uint64 { return r.Revision }

func (r Registry) indexKeys() []indexKey {
	return []indexKey{named(r.CreatedBy, r.Name), createdBy(r.CreatedBy)}
}

func (r Registry) clone() Registry {
	r.Login.Data = slices.Clone(r.Login.Data)
	return r
}

func (s *state) putRegistry(reg Registry, index uint64) error {
	if err := s.registries.admit(reg); err != nil {
		return err
	}
	if s.registries.taken(named(reg.CreatedBy, reg.Name), reg.ID) {
		return warren.Errorf(warren.ErrConflict, "you already have a registry named %q; update it or choose another name", reg.Name)
	}
	reg.Revision = index
	s.registries.put(reg)
	return nil
}

func (s *state) deleteRegistry(id string) error {
	_, err := s.registries.get(id)
	s.registries.remove(id)
	return err
}

// Registry returns one registry, or [warren.ErrNotFound].
func (c *Catalog) Registry(id string) (Registry, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.registries.get(id)
}

// RegistryNamed returns the user's registry of that name.
func (c *Catalog) RegistryNamed(user, name string) (Registry, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.registries.one(named(user, name))
}

// Registries returns every registry.
func (c *Catalog) Registries() []Registry {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.registries.all()
}

// CreateRegistry adds a registry. It returns [warren.ErrConflict] if its user has one of that name.
func (c *Catalog) CreateRegistry(ctx context.Context, reg Registry) error {
	reg.Revision = 0
	stampNew(&reg.CreatedAt, &reg.UpdatedAt)
	return c.create(ctx, command{PutRegistry: &reg})
}

// UpdateRegistry is [Catalog.UpdateSnapshot] for a registry.
func (c *Catalog) UpdateRegistry(ctx context.Context, id string, edit func(*Registry) error) (Registry, error) {
	return update(ctx, c, c.Registry, id, edit, func(reg *Registry) command {
		reg.UpdatedAt = time.Now().UTC()
		return command{PutRegistry: reg}
	})
}

// DeleteRegistry removes a registry.
func (c *Catalog) DeleteRegistry(ctx context.Context, id string) error {
	return c.propose(ctx, command{DeleteRegistry: &id})
}
