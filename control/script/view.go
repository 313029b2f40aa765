package script

import (
	"context"
	"errors"
	"slices"
	"time"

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

// Evaluation returns an interpreter's latest. It waits until that is as wanted, or until patience ends, and holds nothing of it meanwhile.
func (s *Service) Evaluation(ctx, patience context.Context, id string, until Until) (warren.Evaluation, error) {
	for {
		_ = s.catalog.Await(patience, func() bool {
			i, err := s.catalog.Interpreter(id)
			return err != nil || s.reached(i, until)
		})
		i, current, err := s.load(ctx, id)
		if patience.Err() != nil || s.ctx.Err() != nil || !errors.Is(err, warren.ErrUnavailable) && (err != nil || s.reached(i, until)) {
			if err != nil {
				return warren.Evaluation{}, err
			}
			return s.view(i, current), nil
		}
		select {
		case <-time.After(retryEvery / 10):
		case <-patience.Done():
		}
	}
}

func (s *Service) reached(i catalog.Interpreter, until Until) bool {
	return i.Status != warren.InterpreterWaiting || !i.RestoredFromBackup && (i.Pending > 0 ||
		until == Quiet && len(i.Started) == 0 && !slices.ContainsFunc(i.Held, func(id string) bool { return s.awaited(i, id) == "" }))
}

// awaited returns the approval that a held call waits for. Until it has been asked about, and once
// it has been decided, there is none, as the next move is the node's.
func (s *Service) awaited(i catalog.Interpreter, callID string) string {
	if a, _ := s.catalog.Approval(approval.OfCall(i.ID, callID)); a.Status == warren.ApprovalPending {
		return a.ID
	}
	return ""
}

func (s *Service) view(i catalog.Interpreter, current *saved) warren.Evaluation {
	e := current.Evaluation
	e.Pending = []warren.ToolCall{}
	for _, call := range current.Evaluation.Pending {
		switch held := slices.Contains(i.Held, call.ID); {
		case held:
			call.ApprovalID = s.awaited(i, call.ID)
			if call.ApprovalID != "" {
				e.Held = append(e.Held, call)
				continue
			}
			fallthrough
		case i.RestoredFromBackup || slices.Contains(i.Started, call.ID):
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
