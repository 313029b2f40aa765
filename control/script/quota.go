package script

import (
	"fmt"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// leastStateBytes is below the size of any state. A user with less room is refused before a worker is started.
const leastStateBytes = 64 << 10

// quotaRule says whether a step may be refused for its owner's quota.
type quotaRule int

const (
	withinQuota quotaRule = iota
	// despiteQuota is for a step that only ends an evaluation. What it adds is counted by the next sweep.
	despiteQuota
)

// charge returns what a stored state is to count as once it follows a record's. The commit decides, and this saves the copies.
func (s *Service) charge(i catalog.Interpreter, next catalog.StateRef, rule quotaRule) (int64, error) {
	if s.catalog.Version() < 8 {
		return 0, nil
	}
	size := s.store.size(i.ID, next)
	if rule == despiteQuota {
		return min(size, i.StateBytes), nil
	}
	if err := s.catalog.AllowsStorage(i.CreatedBy, size-i.StateBytes); err != nil {
		return 0, fmt.Errorf("the state of interpreter %q can't be stored, so the step was not taken: %w", i.Name, err)
	}
	return size, nil
}

// measure has a record count its state in full, if it is from an earlier release or its last step was [despiteQuota].
func (s *Service) measure(seen catalog.Interpreter) error {
	size := s.store.size(seen.ID, seen.State)
	if size <= seen.StateBytes || s.catalog.Version() < 8 {
		return nil
	}
	_, err := s.catalog.UpdateInterpreter(s.ctx, seen.ID, func(i *catalog.Interpreter) error {
		if i.State == seen.State {
			i.StateBytes = size
		}
		return nil
	})
	return err
}

// warnOverQuota says why a script that no request is waiting on stands still. The node keeps the results of its calls, and tries again.
func (s *Service) warnOverQuota(id string, cause error) {
	if i, err := s.catalog.Interpreter(id); err == nil {
		s.Egress.RecordFor(i, warren.Event{Type: "interpreter.warning", Message: cause.Error() + "; it goes on once there is room"})
	}
}
