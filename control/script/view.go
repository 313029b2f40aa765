package script

import (
	"context"
	"errors"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/approval"
)

// Until says what a caller waits for.
type Until int

// A wait also ends when the evaluation does, or when it has a call for the caller to answer.
const (
	// Quiet is when the node has nothing more to do by itself.
	Quiet Until = iota
	// Needed goes on through approvals.
	Needed
)

// Evaluation returns an interpreter's latest. It waits until that is as wanted, or until patience ends.
func (s *Service) Evaluation(ctx, patience context.Context, id string, until Until) (e warren.Evaluation, err error) {
	var (
		loaded  catalog.StateRef
		current *saved
	)
	_ = s.catalog.Await(patience, func() bool {
		var i catalog.Interpreter
		if i, err = s.catalog.Interpreter(id); err == nil && i.State != loaded {
			if i, current, err = s.load(ctx, id); err == nil {
				loaded = i.State
			}
		}
		if err != nil {
			return !errors.Is(err, warren.ErrUnavailable)
		}
		e = s.view(i, current)
		return !current.waiting() || len(e.Pending) > 0 || until == Quiet && len(e.Running) == 0
	})
	return e, err
}

func (s *Service) view(i catalog.Interpreter, current *saved) warren.Evaluation {
	e := current.Evaluation
	e.Pending = []warren.ToolCall{}
	for _, call := range current.Evaluation.Pending {
		switch held := slices.Contains(i.Held, call.ID); {
		case held:
			// Until it has been asked about, and once it has been decided, the next move is the node's.
			if a, _ := s.catalog.Approval(approval.OfCall(i.ID, call.ID)); a.Status == warren.ApprovalPending {
				call.ApprovalID = a.ID
				e.Held = append(e.Held, call)
				continue
			}
			fallthrough
		case i.Rewound || slices.Contains(i.Started, call.ID):
			e.Running = append(e.Running, call)
		default:
			e.Pending = append(e.Pending, call)
		}
	}
	return e
}

// Declarations returns the TypeScript for all that an interpreter's scripts can call.
func (s *Service) Declarations(ctx context.Context, id string) (string, error) {
	_, current, err := s.load(ctx, id)
	if err != nil {
		return "", err
	}
	return current.Declarations, nil
}
