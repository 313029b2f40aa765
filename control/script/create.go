package script

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/vault"
	"github.com/warren-sandbox/warren/interp"
)

// Create makes an interpreter on this node, from a record that has its settings.
func (s *Service) Create(ctx context.Context, i catalog.Interpreter, tools []warren.Tool) (_ catalog.Interpreter, err error) {
	if len(tools) > maxTools {
		return i, warren.Invalidf("tools", "an interpreter can have %d tools", maxTools)
	}
	if err := checkSchemaSizes(tools); err != nil {
		return i, err
	}
	if i.Limits, err = resolveLimits(i.Limits); err != nil {
		return i, err
	}
	if err := s.admit(i); err != nil {
		return i, err
	}
	if i.Key, _, err = s.Egress.Vault.SystemKey(ctx, keyPurpose, vault.RandomKey); err != nil {
		return i, err
	}
	return s.add(ctx, i, func() (*saved, error) { return s.step(ctx, i, &saved{Tools: tools}, Order{}) })
}

// checkSchemaSizes refuses a schema that is too complex before a worker is started for it.
func checkSchemaSizes(tools []warren.Tool) error {
	schemas := make([]interp.Tool, len(tools))
	for n, t := range tools {
		schemas[n] = interp.Tool{Name: t.Name, InputSchema: t.InputSchema, OutputSchema: t.OutputSchema}
	}
	return interp.CheckSchemaSizes(schemas)
}

// Fork makes an interpreter on this node that is in another's state. name gives the parent's record its new identity.
func (s *Service) Fork(ctx context.Context, parentID string, name func(*catalog.Interpreter)) (catalog.Interpreter, error) {
	i, current, err := s.load(ctx, parentID)
	if err == nil && i.RestoredFromBackup {
		err = warren.Errorf(warren.ErrUnavailable, "the catalog was restored, and interpreter %q has yet to be checked against it", i.Name)
	}
	if err != nil {
		return i, err
	}
	parent := i
	name(&i)
	if err := s.admit(i); err != nil {
		return i, err
	}
	// The parent's approvals aren't the fork's.
	for _, call := range current.Evaluation.Pending {
		if ownToolNeedsApproval(current, call) && !slices.Contains(i.Held, call.ID) {
			i.Held, i.Pending = append(i.Held, call.ID), i.Pending-1
		}
	}
	return s.add(ctx, i, func() (*saved, error) { return s.restage(ctx, parent, *current, i.ID) })
}

func (s *Service) admit(i catalog.Interpreter) error {
	if r, enforce := s.Egress.RuleOfTwoOver(s.Sandboxes.DataPaths(i)); enforce {
		return warren.Invalidf("capabilities", "%s", r.Warning)
	} else if s.catalog.CountInterpreters(i.CreatedBy) >= maxInterpreters {
		return warren.Errorf(warren.ErrOverQuota, "a user can have %d interpreters; delete some first", maxInterpreters)
	}
	if err := s.catalog.AllowsStorage(i.CreatedBy, leastStateBytes); err != nil {
		return err
	}
	if err := s.workers.Ready(); err != nil {
		return err
	}
	return s.catalog.Room()
}

func (s *Service) add(ctx context.Context, i catalog.Interpreter, stage func() (*saved, error)) (catalog.Interpreter, error) {
	first, err := stage()
	defer first.discard()
	if err == nil {
		i.Node = s.self
		i.Status = statusOf(first)
		i.State = catalog.StateRef{}
		i.StateBytes = 0
		var state kept
		state, err = s.keep(ctx, i, first, withinQuota)
		state.assignTo(&i)
	}
	if err == nil {
		err = s.catalog.CreateInterpreter(ctx, i)
	}
	if err != nil && !errors.Is(err, catalog.ErrInDoubt) {
		_ = os.RemoveAll(filepath.Join(s.store.dir, i.ID))
	}
	if r := s.RuleOfTwo(i); err == nil && r.Warning != "" {
		s.Egress.RecordFor(i, warren.Event{Type: "interpreter.warning", Message: r.Warning})
	}
	return i, err
}

// RuleOfTwo says which of the three an interpreter has.
func (s *Service) RuleOfTwo(i catalog.Interpreter) warren.RuleOfTwo {
	r, enforce := s.Egress.RuleOfTwoOver(s.Sandboxes.DataPaths(i))
	if enforce {
		r.NoPersonInLoop, r.Warning = false, "the node enforces the rule of two, so every call of fetch or sandbox waits for approval"
	}
	return r
}
