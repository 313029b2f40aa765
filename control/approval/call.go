package approval

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// ErrCrowded means that a call can't be put before a person yet.
var ErrCrowded = fmt.Errorf("%d of the interpreter's calls already wait for a person", MaxPending)

// OfCall returns the id of a call's approval. It is the same on every node, so a crash can't have a call asked about twice.
func OfCall(interpreterID, callID string) string {
	return uuid.NewSHA1(uuid.Nil, []byte(interpreterID+" "+callID)).String()
}

// AskForCall returns the approval that decides an interpreter's call, or that will. A
// decision that it returns is final for that call. The question has no expiry.
func (q *Queue) AskForCall(ctx context.Context, question warren.Approval, callID string) (warren.Approval, error) {
	defer q.turn(question.InterpreterID)()
	question.ID = OfCall(question.InterpreterID, callID)
	all := q.catalog.ApprovalsOf(question.InterpreterID)
	own, err := q.catalog.UpdateApproval(ctx, question.ID, func(a *catalog.Approval) error {
		a.Used = a.Scope == warren.Once
		return nil
	})
	asked := err == nil
	if !asked && !errors.Is(err, warren.ErrNotFound) || asked && own.Status != warren.ApprovalPending {
		return own.Approval, err
	} else if a, ok := standing(all, question); ok {
		return a.Approval, nil
	} else if asked {
		return own.Approval, nil
	}
	if len(slices.DeleteFunc(slices.Clone(all), func(a catalog.Approval) bool { return a.Status != warren.ApprovalPending })) >= MaxPending {
		return question, ErrCrowded
	}
	question.Status, question.CreatedAt = warren.ApprovalPending, time.Now().UTC()
	return question, q.catalog.CreateApproval(ctx, catalog.Approval{Approval: question, Request: callID})
}

// Withdraw removes what an interpreter has asked about calls that are no longer held, and its oldest finished approvals.
func (q *Queue) Withdraw(ctx context.Context, interpreterID string, held []string) error {
	defer q.turn(interpreterID)()
	var moot []string
	var rest []catalog.Approval
	for _, a := range q.catalog.ApprovalsOf(interpreterID) {
		switch {
		case slices.Contains(held, a.Request):
		case a.Scope != warren.Always && !a.Used:
			moot = append(moot, a.ID)
		default:
			rest = append(rest, a)
		}
	}
	deleteErr := q.catalog.DeleteApprovals(ctx, moot...)
	pruneErr := q.prune(ctx, rest)
	return errors.Join(deleteErr, pruneErr)
}
