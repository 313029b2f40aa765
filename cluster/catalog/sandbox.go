package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
)

// Sandbox is a sandbox's record.
type Sandbox struct {
	warren.Sandbox
	// Epoch is 1 at create. The node raises it at each start.
	Epoch uint64 `json:"epoch"`
	// ColdBoot says that the create asked not to restore a template.
	ColdBoot bool `json:"cold_boot,omitempty"`
	// Pausing says that the machine of this epoch is to be saved, and not shut down.
	Pausing bool `json:"pausing,omitempty"`
	// Saved is the digest of the capture that a paused sandbox resumes from.
	Saved string `json:"saved,omitempty"`
	// Links are what its service URLs and download links rest on.
	Links []Link `json:"links,omitempty"`
	// Opaque holds the opaque values of its ProxyConfig, which has them empty.
	Opaque Sealed `json:"opaque,omitzero"`
	// Held has the vCPUs and memory from before a resize, which its memory keeps until it boots.
	Held warren.Shape `json:"held,omitzero"`
	// Idempotency is that of its create.
	Idempotency Idempotency `json:"idempotency,omitzero"`
	// Ticket is the same in each try to place one create, so that at most one of them counts.
	Ticket string `json:"ticket,omitempty"`
	// Copies are the captures of it that nodes hold, the newest first.
	Copies []Copy `json:"copies,omitempty"`
	// Leaving says that it was paused only to be moved, and is to run again.
	Leaving bool `json:"leaving,omitempty"`
	// Restoring says that it has been rolled back, and has not been ready since, so its old machine may still run.
	Restoring bool `json:"restoring,omitempty"`
	// Arriving says that its owner has yet to make its files from the first of Copies.
	Arriving bool `json:"arriving,omitempty"`
	// Cause says why it is at rest, if nobody asked for that.
	Cause Cause `json:"cause,omitempty" since:"8"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

// Cause is why a sandbox came to rest by itself.
type Cause string

// The causes, which are recorded from version CausesSince of the catalog.
const (
	CauseIdle         Cause = "idle"
	CauseMachineEnded Cause = "machine_ended"

	CausesSince = 8
)

// CutNetwork denies the sandbox every host, and keeps its rules.
func (s *Sandbox) CutNetwork() {
	config := *cmp.Or(s.ProxyConfig, &warren.ProxyConfig{})
	config.AccessControl = warren.AccessControl{DenyList: []string{"*"}}
	s.ProxyConfig = &config
}

// Idempotency is what a retry of a create is known by.
type Idempotency struct {
	// Key is its caller's choice.
	Key string `json:"key"`
	// Request is a digest of the settings that it asked for.
	Request string `json:"request"`
}

// Link stands for all the tokens that one key has made for one port, or with
// port 0 for downloads. They name its ID, and are good only while it and the key are there.
type Link struct {
	ID        string    `json:"id"`
	Port      int       `json:"port"`
	CreatedBy string    `json:"created_by"`
	CreatedAt time.Time `json:"created_at"`
	// KeyID is empty in a link from before version 8, which stands for all its user's keys of that time.
	KeyID string `json:"key_id,omitempty" since:"8"`
	// ExpiresAt is that of a port's last token.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// Serving reports whether the link is to a port, and has a token that is still good.
func (l Link) Serving() bool { return l.Port != 0 && time.Now().Before(l.ExpiresAt) }

func (s Sandbox) id() string       { return s.ID }
func (s Sandbox) revision() uint64 { return s.Revision }

// indexKeys leaves out the name and the key of a sandbox that is being deleted, which frees them.
func (s Sandbox) indexKeys() []indexKey {
	keys := []indexKey{usesSnapshot(s.SnapshotID), onNode(s.Node)}
	if len(s.Copies) > 0 {
		keys = append(keys, copied)
	}
	if s.Status != warren.SandboxDeleting && s.Ticket != "" {
		keys = append(keys, placedWith(s.Ticket))
	}
	if s.Status != warren.SandboxDeleting {
		keys = append(keys, named(s.CreatedBy, s.Name))
	}
	if s.Status != warren.SandboxDeleting && s.InterpreterID != "" {
		keys = append(keys, madeBy(s.InterpreterID))
	}
	if s.Status != warren.SandboxDeleting && s.Idempotency.Key != "" {
		keys = append(keys, madeWith(s.CreatedBy, s.Idempotency.Key))
	}
	return keys
}

func named(user, name string) indexKey   { return indexKey{"name", user, name} }
func madeWith(user, key string) indexKey { return indexKey{"idempotency", user, key} }
func placedWith(ticket string) indexKey  { return indexKey{"ticket", "", ticket} }
func onNode(name string) indexKey        { return indexKey{"node", "", name} }
func usesSnapshot(id string) indexKey    { return indexKey{"snapshot", "", id} }

func (s Sandbox) clone() Sandbox {
	s.Links, s.SharedWith = slices.Clone(s.Links), slices.Clone(s.SharedWith)
	s.Labels, s.NodeLabels, s.Copies = maps.Clone(s.Labels), maps.Clone(s.NodeLabels), slices.Clone(s.Copies)
	for i := range s.Copies {
		s.Copies[i].Holders = slices.Clone(s.Copies[i].Holders)
	}
	s.RunConfig.EnvVars = maps.Clone(s.RunConfig.EnvVars)
	s.ProxyConfig, s.Opaque.Data = CloneProxyConfig(s.ProxyConfig), slices.Clone(s.Opaque.Data)
	s.StoppedAt = clonePointer(s.StoppedAt)
	return s
}

func (s *state) putSandbox(sb Sandbox, index uint64) error {
	if err := s.sandboxes.admit(sb); err != nil {
		return err
	}
	if _, ok := s.snapshots.rows[sb.SnapshotID]; !ok {
		return s.snapshots.missing(sb.SnapshotID)
	}
	if sb.Status != warren.SandboxDeleting && s.sandboxes.taken(named(sb.CreatedBy, sb.Name), sb.ID) {
		return warren.Errorf(warren.ErrConflict, "you already have a sandbox named %q; delete it or choose another name", sb.Name)
	}
	if sb.Status != warren.SandboxDeleting && s.sandboxes.taken(madeWith(sb.CreatedBy, sb.Idempotency.Key), sb.ID) {
		return warren.Errorf(warren.ErrConflict, "another create has that idempotency key; try again")
	}
	if sb.Status != warren.SandboxDeleting && s.sandboxes.taken(placedWith(sb.Ticket), sb.ID) {
		return warren.Errorf(warren.ErrConflict, "another node has already made the sandbox")
	}
	if err := s.checkOwner(s.sandboxes.rows[sb.ID], sb); err != nil {
		return err
	}
	if err := s.judgeSandbox(s.sandboxes.rows[sb.ID], sb); err != nil {
		return err
	}
	if err := s.allowMade(sb.InterpreterID, 1); err != nil && sb.Revision == 0 {
		return err
	}
	sb.Revision = index
	s.sandboxes.put(sb)
	return nil
}

// putSandboxes adds all the sandboxes, or none.
func (s *state) putSandboxes(all []Sandbox, index uint64) error {
	for i, sb := range all {
		if err := s.putSandbox(sb, index); err != nil {
			for _, added := range all[:i] {
				s.sandboxes.remove(added.ID)
			}
			return err
		}
	}
	return nil
}

func (s *state) deleteSandbox(id string) {
	s.deleteApprovalsOf(id)
	s.sandboxes.remove(id)
}

// Sandbox returns one sandbox, or [warren.ErrNotFound].
func (c *Catalog) Sandbox(id string) (Sandbox, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.sandboxes.get(id)
}

// PeekSandbox is [Catalog.Sandbox] for what runs at each request. The result is zero if there
// is none, and shares its maps, slices and pointers with the catalog, so nothing may change them.
func (c *Catalog) PeekSandbox(id string) Sandbox {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.sandboxes.rows[id]
}

// SandboxNamed returns the user's sandbox of that name. One that is being deleted has none.
func (c *Catalog) SandboxNamed(user, name string) (Sandbox, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.sandboxes.one(named(user, name))
}

// SandboxMadeWith returns the user's sandbox whose create had that idempotency key.
func (c *Catalog) SandboxMadeWith(user, key string) (Sandbox, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.sandboxes.one(madeWith(user, key))
}

// SandboxPlacedWith returns the sandbox that has that ticket.
func (c *Catalog) SandboxPlacedWith(ticket string) (Sandbox, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.sandboxes.one(placedWith(ticket))
}

// SandboxesOn returns those that a node owns.
func (c *Catalog) SandboxesOn(node string) []Sandbox {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.sandboxes.find(onNode(node))
}

// Sandboxes returns every sandbox.
func (c *Catalog) Sandboxes() []Sandbox {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.sandboxes.all()
}

// CreateSandbox adds a sandbox. It returns [warren.ErrConflict] if its user has
// one of that name, and [warren.ErrNotFound] if its snapshot is gone.
func (c *Catalog) CreateSandbox(ctx context.Context, sb Sandbox) error {
	sb.Revision = 0
	stampNew(&sb.CreatedAt, &sb.UpdatedAt)
	return c.create(ctx, command{PutSandbox: &sb})
}

// CreateSandboxes is [Catalog.CreateSandbox] for several, which are added together or not at all.
func (c *Catalog) CreateSandboxes(ctx context.Context, all []Sandbox) error {
	all = slices.Clone(all)
	for i := range all {
		all[i].Revision = 0
		stampNew(&all[i].CreatedAt, &all[i].UpdatedAt)
	}
	return c.create(ctx, command{AddSandboxes: all})
}

// UpdateSandbox commits what edit does to the current record, and sets
// UpdatedAt. edit runs again if another change comes between, and its error
// aborts the update. An unchanged record writes nothing.
func (c *Catalog) UpdateSandbox(ctx context.Context, id string, edit func(*Sandbox) error) (Sandbox, error) {
	return update(ctx, c, c.Sandbox, id, edit, func(sb *Sandbox) command {
		sb.UpdatedAt = time.Now().UTC()
		return command{PutSandbox: sb}
	})
}

// AwaitSandbox returns a sandbox once done says so, or once it is gone. done is also
// asked now and then without a change, so it may depend on more than the record.
func (c *Catalog) AwaitSandbox(ctx context.Context, id string, done func(Sandbox) bool) (sb Sandbox, err error) {
	waitErr := c.Await(ctx, func() bool {
		sb, err = c.Sandbox(id)
		return err != nil || done(sb)
	})
	return sb, cmp.Or(waitErr, err)
}

// DeleteSandbox removes a sandbox's record. It is no error if there is none.
func (c *Catalog) DeleteSandbox(ctx context.Context, id string) error {
	return c.propose(ctx, command{DeleteSandbox: &id})
}
