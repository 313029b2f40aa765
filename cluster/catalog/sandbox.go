package catalog

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/warren-sandbox/warren/sandbox"
)

// Sandbox returns one sandbox, or [warren.ErrNotFound].
func (c *Catalog) Sandbox(id string) (sandbox.Record, error) {
	return decodeFound(c.storedSandbox(id))
}

func (c *Catalog) storedSandbox(id string) (StoredSandbox, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.sandboxes.get(id)
}

// PeekSandbox is [Catalog.Sandbox] for what runs at each request. The result is zero if there
// is none, and shares its maps, slices and pointers with the catalog, so nothing may change them.
func (c *Catalog) PeekSandbox(id string) sandbox.Record {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.sandboxes.rows[id].Record()
}

// SandboxNamed returns the user's sandbox of that name. One that is being deleted has none.
func (c *Catalog) SandboxNamed(user, name string) (sandbox.Record, error) {
	return c.oneSandbox(named(user, name))
}

// SandboxMadeWith returns the user's sandbox whose create had that idempotency key.
func (c *Catalog) SandboxMadeWith(user, key string) (sandbox.Record, error) {
	return c.oneSandbox(madeWith(user, key))
}

// SandboxPlacedWith returns the sandbox that has that ticket.
func (c *Catalog) SandboxPlacedWith(ticket string) (sandbox.Record, error) {
	return c.oneSandbox(placedWith(ticket))
}

// SandboxesOn returns those that a node owns.
func (c *Catalog) SandboxesOn(node string) []sandbox.Record { return c.findSandboxes(onNode(node)) }

// SandboxesWithReplicas returns those that have one.
func (c *Catalog) SandboxesWithReplicas() []sandbox.Record { return c.findSandboxes(hasReplica) }

// SandboxesWithLinks returns the ids of those that have any.
func (c *Catalog) SandboxesWithLinks() (ids []string) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	for id, sb := range c.state.sandboxes.rows {
		if len(sb.Links) > 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

// Sandboxes returns every sandbox.
func (c *Catalog) Sandboxes() []sandbox.Record {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return decodeSandboxes(c.state.sandboxes.all())
}

func (c *Catalog) oneSandbox(key indexKey) (sandbox.Record, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return decodeFound(c.state.sandboxes.one(key))
}

func (c *Catalog) findSandboxes(key indexKey) []sandbox.Record {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return decodeSandboxes(c.state.sandboxes.find(key))
}

// AwaitSandbox returns a sandbox once done says so, or once it is gone. done is also
// asked now and then without a change, so it may depend on more than the record.
func (c *Catalog) AwaitSandbox(ctx context.Context, id string, done func(sandbox.Record) bool) (sb sandbox.Record, err error) {
	waitErr := c.Await(ctx, func() bool {
		sb, err = c.Sandbox(id)
		return err != nil || done(sb)
	})
	return sb, cmp.Or(waitErr, err)
}

// CreateSandbox adds a sandbox. It returns [warren.ErrConflict] if its user has
// one of that name, and [warren.ErrNotFound] if its snapshot is gone.
func (c *Catalog) CreateSandbox(ctx context.Context, sb sandbox.Record) error {
	return c.create(ctx, command{PutSandbox: new(c.encodeNew(sb))})
}

// CreateSandboxes is [Catalog.CreateSandbox] for several, which are added together or not at all.
func (c *Catalog) CreateSandboxes(ctx context.Context, all []sandbox.Record) error {
	stored := make([]StoredSandbox, len(all))
	for i, sb := range all {
		stored[i] = c.encodeNew(sb)
	}
	return c.create(ctx, command{AddSandboxes: stored})
}

func (c *Catalog) encodeNew(sb sandbox.Record) StoredSandbox {
	sb.Revision = 0
	stampNew(&sb.CreatedAt, &sb.UpdatedAt)
	return c.Encode(sb)
}

// Decision picks the event for a sandbox's current record, which is its own to edit. A nil event changes nothing.
type Decision func(sandbox.Record) (sandbox.Event, error)

// ChangeSandbox is the only way to change a sandbox. It commits the event that decide picks, by compare-and-set:
// decide runs again if another change comes between, and its error aborts the change. An event that leaves
// the record as it was writes nothing.
func (c *Catalog) ChangeSandbox(ctx context.Context, id string, decide Decision) (sandbox.Record, error) {
	for {
		stored, err := c.storedSandbox(id)
		if err != nil {
			return sandbox.Record{}, err
		}
		before := stored.Record()
		event, err := decide(stored.clone().Record())
		if err != nil {
			return sandbox.Record{}, err
		}
		if event == nil {
			return before, nil
		}
		now := time.Now().UTC()
		after, err := sandbox.Apply(before, event, now)
		if err != nil {
			return sandbox.Record{}, err
		}
		version := c.Version()
		next := encodeSandbox(after, version)
		if sameJSON(next, encodeSandbox(before, version)) {
			return before, nil
		}
		next.UpdatedAt = now
		err = c.propose(ctx, command{PutSandbox: &next, event: event})
		if err == nil {
			return next.Record(), nil
		}
		if !errors.Is(err, errStale) {
			return sandbox.Record{}, err
		}
	}
}

// ApplyToSandbox is [Catalog.ChangeSandbox] with an event that doesn't depend on the record.
func (c *Catalog) ApplyToSandbox(ctx context.Context, id string, event sandbox.Event) (sandbox.Record, error) {
	return c.ChangeSandbox(ctx, id, func(sandbox.Record) (sandbox.Event, error) { return event, nil })
}

// ChangeAccess is [Catalog.ChangeSandbox] for who may use a sandbox. Of what edit does, only Access and UpdatedBy count.
func (c *Catalog) ChangeAccess(ctx context.Context, id string, edit func(*sandbox.Record) error) (sandbox.Record, error) {
	return c.ChangeSandbox(ctx, id, func(sb sandbox.Record) (sandbox.Event, error) {
		err := edit(&sb)
		return sandbox.SetAccess{Access: sb.Access, By: sb.UpdatedBy}, err
	})
}

// DeleteSandbox removes a sandbox's record. It is no error if there is none.
func (c *Catalog) DeleteSandbox(ctx context.Context, id string) error {
	return c.propose(ctx, command{DeleteSandbox: &id})
}
