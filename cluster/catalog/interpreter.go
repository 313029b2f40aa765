package catalog

import (
	"context"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

// Interpreter is an interpreter's record. Its state is in a file, which the record vouches for.
type Interpreter struct {
	warren.Interpreter
	// Opaque holds the opaque values of its ProxyConfig.
	Opaque Sealed `json:"opaque,omitzero"`
	// NoApprove says that such a key has made it, or run it.
	NoApprove bool `json:"no_approve,omitempty"`
	// Key is the id of the system key that its state is signed under.
	Key     string   `json:"key"`
	State   StateRef `json:"state"`
	Holders []string `json:"holders"`
	// StateBytes is the size that the state counts as. Zero means that it has not been measured.
	StateBytes int64 `json:"state_bytes,omitempty" since:"8"`
	// Started has the open calls that its owner, or an earlier one, may have made.
	Started []string `json:"started,omitempty"`
	// Held has the open calls that need an approval first.
	Held []string `json:"held,omitempty"`
	// Pending counts the other open calls, which are its creator's to answer.
	Pending int `json:"pending,omitempty"`
	// RestoredFromBackup says that the catalog was restored, so the script may have got further than State.
	RestoredFromBackup bool `json:"rewound,omitempty"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

// StateRef names one of an interpreter's states.
type StateRef struct {
	// Seq grows from each to the next.
	Seq    uint64 `json:"seq"`
	Digest string `json:"digest"`
}

// Principal is the interpreter as a sandbox, for all that goes by a proxy config.
func (i Interpreter) Principal() sandbox.Record {
	spec := sandbox.Spec{Name: i.Name, ProxyConfig: i.ProxyConfig, Opaque: i.Opaque}
	return sandbox.Record{ID: i.ID, Spec: spec, CreatedBy: i.CreatedBy}
}

func createdBy(user string) indexKey       { return indexKey{"creator", user, ""} }
func madeBy(interpreterID string) indexKey { return indexKey{"interpreter", "", interpreterID} }

func (i Interpreter) id() string       { return i.ID }
func (i Interpreter) revision() uint64 { return i.Revision }

func (i Interpreter) indexKeys() []indexKey {
	return []indexKey{named(i.CreatedBy, i.Name), createdBy(i.CreatedBy)}
}

func (i Interpreter) clone() Interpreter {
	i.ProxyConfig, i.Opaque.Data = CloneProxyConfig(i.ProxyConfig), slices.Clone(i.Opaque.Data)
	i.Holders = slices.Clone(i.Holders)
	i.Started = slices.Clone(i.Started)
	i.Held = slices.Clone(i.Held)
	c := &i.Capabilities
	c.Fetch = clonePointer(c.Fetch)
	c.Sandbox = clonePointer(c.Sandbox)
	if c.Sandbox != nil {
		c.Sandbox.Snapshots, c.Sandbox.Sandboxes = slices.Clone(c.Sandbox.Snapshots), slices.Clone(c.Sandbox.Sandboxes)
	}
	return i
}

func (s *state) putInterpreter(i Interpreter, index uint64) error {
	if err := s.interpreters.admit(i); err != nil {
		return err
	}
	if s.interpreters.taken(named(i.CreatedBy, i.Name), i.ID) {
		return warren.Errorf(warren.ErrConflict, "you already have an interpreter named %q; delete it or choose another name", i.Name)
	}
	// A state that is already stored is only being measured, which is never refused.
	if old := s.interpreters.rows[i.ID]; i.State != old.State {
		if err := s.allow(i.CreatedBy, storage(i.StateBytes-old.StateBytes)); err != nil {
			return err
		}
	}
	i.Revision = index
	s.interpreters.put(i)
	return nil
}

func (s *state) deleteInterpreter(id string) {
	s.deleteApprovalsOf(id)
	s.interpreters.remove(id)
}

// allowMade says whether an interpreter may make count more sandboxes. An empty id stands for a user.
func (s *state) allowMade(interpreterID string, count int) error {
	if interpreterID == "" {
		return nil
	}
	grant := s.interpreters.rows[interpreterID].Capabilities.Sandbox
	if grant == nil {
		return s.interpreters.missing(interpreterID)
	}
	if made := len(s.sandboxes.index[madeBy(interpreterID)]); made+count > grant.MaxSandboxes {
		return warren.Errorf(warren.ErrOverQuota, "the interpreter has made %d sandboxes, and its max_sandboxes is %d; delete some first",
			made, grant.MaxSandboxes)
	}
	return nil
}

// Interpreter returns one interpreter, or [warren.ErrNotFound].
func (c *Catalog) Interpreter(id string) (Interpreter, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.interpreters.get(id)
}

// InterpreterNamed returns the user's interpreter of that name.
func (c *Catalog) InterpreterNamed(user, name string) (Interpreter, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.interpreters.one(named(user, name))
}

// Interpreters returns every interpreter.
func (c *Catalog) Interpreters() []Interpreter {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.interpreters.all()
}

// CountInterpreters counts a user's.
func (c *Catalog) CountInterpreters(user string) int {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return len(c.state.interpreters.index[createdBy(user)])
}

// SandboxesMadeBy returns those that an interpreter has made, and that aren't being deleted.
func (c *Catalog) SandboxesMadeBy(interpreterID string) []sandbox.Record {
	return c.findSandboxes(madeBy(interpreterID))
}

// CreateInterpreter adds an interpreter. It returns [warren.ErrConflict] if its user has one of that name.
func (c *Catalog) CreateInterpreter(ctx context.Context, i Interpreter) error {
	i.Revision = 0
	return c.create(ctx, command{PutInterpreter: &i})
}

// UpdateInterpreter is [Catalog.UpdateSnapshot] for an interpreter, and leaves UpdatedAt to edit.
func (c *Catalog) UpdateInterpreter(ctx context.Context, id string, edit func(*Interpreter) error) (Interpreter, error) {
	return update(ctx, c, c.Interpreter, id, edit, func(i *Interpreter) command { return command{PutInterpreter: i} })
}

// DeleteInterpreter removes an interpreter and its approvals. It is no error if there is none.
func (c *Catalog) DeleteInterpreter(ctx context.Context, id string) error {
	return c.propose(ctx, command{DeleteInterpreter: &id})
}
