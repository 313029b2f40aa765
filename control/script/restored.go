package script

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// newest returns the latest good state that this node has, or else the record's.
func (s *Service) newest(i catalog.Interpreter) catalog.StateRef {
	files, ref := s.store.files(i.ID), i.State
	slices.SortFunc(files, func(a, b storedFile) int {
		return cmp.Or(cmp.Compare(a.ref.Seq, b.ref.Seq), a.written.Compare(b.written))
	})
	for _, f := range files {
		if f.ref.Seq > i.State.Seq && s.store.verify(i.ID, f.ref) == nil {
			ref = f.ref
		}
	}
	return ref
}

// loadOwn is load for the owner, which first catches up if the catalog has gone back in time.
func (s *Service) loadOwn(r *run) (catalog.Interpreter, *saved, error) {
	i, current, err := s.load(r.ctx, r.id)
	if i.Node != s.self {
		return i, nil, errMoved
	}
	behind := i.RestoredFromBackup || errors.Is(err, errLost) && s.newest(i) != i.State
	if !behind {
		return i, current, err
	}
	if err := s.catchUp(r, i); err != nil {
		return i, nil, err
	}
	return s.load(r.ctx, r.id)
}

// catchUp takes an interpreter up from the newest state that this node has. A waiting
// evaluation fails, because it may have got further still, and would make its later calls again.
func (s *Service) catchUp(r *run, i catalog.Interpreter) error {
	seen := i.State
	i.State = s.newest(i)
	current, err := s.summary(r.ctx, i)
	if err != nil {
		return err
	} else if !current.waiting() {
		current, err = s.restage(r.ctx, i, *current, i.ID)
	} else {
		current, err = s.fail(r.ctx, i, current, &warren.ScriptError{
			Kind: warren.KindOutcomeUnknown, Message: "the catalog was restored while the evaluation waited, so nobody knows how far it got",
		})
	}
	defer current.discard()
	if err != nil {
		return err
	}
	state, err := s.keep(r.ctx, i, current, despiteQuota)
	if err != nil {
		return err
	}
	_, err = s.catalog.UpdateInterpreter(r.ctx, i.ID, func(i *catalog.Interpreter) error {
		if i.Node != s.self || i.State != seen {
			return errMoved
		}
		state.assignTo(i)
		i.Status = warren.InterpreterIdle
		i.Started = nil
		i.Held = nil
		i.Pending = 0
		i.RestoredFromBackup = false
		i.UpdatedAt = time.Now().UTC()
		return nil
	})
	return err
}
