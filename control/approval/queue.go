// Package approval holds what a sandbox or an interpreter asks for until a person decides. Every
// question and decision is in the catalog, so a restart loses none.
//
// It is implementation, and no part of Warren's Go API.
package approval

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	// Life is how long a question waits, and how long a decision for one request waits for its retry.
	Life = 24 * time.Hour
	// MaxPending bounds what one guest can write to the catalog, and put before a person.
	MaxPending = 32
	// maxFinished is how many of a sandbox's approvals are kept once they have no more effect.
	maxFinished = 64
	// A webhook decides as fast as a guest asks, so these bound the rest: a sandbox's
	// decisions that are in force, and the time in which it may ask maxFinished times.
	maxLive   = 1024
	burstTime = 5 * time.Second
	rule      = "approval"
)

// Queue holds the requests that wait for a person's approval. It is safe for concurrent use.
type Queue struct {
	catalog *catalog.Catalog
	// turns has requests of one sandbox look at its approvals one at a time.
	turns [64]sync.Mutex

	mu sync.Mutex
	// waiting has, by sandbox, what is closed when its approvals next change.
	waiting map[string]chan struct{}
}

// NewQueue returns a queue, which must be told of each change to an approval.
func NewQueue(cat *catalog.Catalog) *Queue {
	return &Queue{catalog: cat, waiting: map[string]chan struct{}{}}
}

// Changed wakes what is held for a sandbox.
func (q *Queue) Changed(sandboxID string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if changed := q.waiting[sandboxID]; changed != nil {
		close(changed)
		delete(q.waiting, sandboxID)
	}
}

func (q *Queue) nextChange(sandboxID string) <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting[sandboxID] == nil {
		q.waiting[sandboxID] = make(chan struct{})
	}
	return q.waiting[sandboxID]
}

func (q *Queue) turn(asker string) (end func()) {
	id, _ := uuid.Parse(asker)
	mu := &q.turns[int(id[0])%len(q.turns)]
	mu.Lock()
	return mu.Unlock
}

// Expired reports whether an approval's time is over.
func Expired(a warren.Approval) bool { return !a.ExpiresAt.IsZero() && time.Now().After(a.ExpiresAt) }

func live(a catalog.Approval) bool { return !a.Used && !Expired(a.Approval) }

// needed leaves out a denial of one request, without which that is only asked about again.
func needed(a catalog.Approval) bool {
	return live(a) && (a.Status != warren.ApprovalDenied || a.Scope != warren.Once)
}

// alike reports whether a decision for good on one would settle the other.
func alike(a, b warren.Approval) bool {
	return a.Tool == b.Tool && a.Host == b.Host && a.Port == b.Port
}

func standing(all []catalog.Approval, question warren.Approval) (catalog.Approval, bool) {
	all = slices.DeleteFunc(slices.Clone(all), func(a catalog.Approval) bool {
		return a.Scope != warren.Always || !alike(a.Approval, question)
	})
	if len(all) == 0 {
		return catalog.Approval{}, false
	}
	return slices.MaxFunc(all, func(a, b catalog.Approval) int { return a.DecidedAt.Compare(b.DecidedAt) }), true
}

func refusal(a catalog.Approval, format string, args ...any) error {
	return &policy.Refusal{Rule: rule, Approval: a.ID, Why: fmt.Sprintf(format, args...)}
}

// Ask returns the scope of the approval that lets a request pass, or the reason that none does.
func (q *Queue) Ask(ctx context.Context, request warren.Approval, digest string) (warren.ApprovalScope, error) {
	var a catalog.Approval
	for {
		changed := q.nextChange(request.SandboxID)
		now, err := q.look(ctx, catalog.Approval{Approval: request, Request: digest}, a.ID)
		switch {
		case err == nil:
			a = now
		case ctx.Err() == nil || a.ID == "":
			return "", err
		}
		switch a.Status {
		case warren.ApprovalApproved:
			return a.Scope, nil
		case warren.ApprovalDenied:
			return "", refusal(a, "approval %s was denied", a.ID)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return "", refusal(a, "it is outside the allow list, and waits for a person as approval %s; send it again once that is approved", a.ID)
		}
	}
}

// look returns the approval that answers a request, or will. One for a single request is then used up.
func (q *Queue) look(ctx context.Context, request catalog.Approval, awaited string) (catalog.Approval, error) {
	defer q.turn(request.SandboxID)()
	all := q.catalog.ApprovalsOf(request.SandboxID)
	if a, ok := standing(all, request.Approval); ok {
		return a, nil
	}
	pending, inForce, recent := 0, 0, 0
	for _, a := range all {
		switch same := a.Request == request.Request && live(a); {
		case same && a.Status == warren.ApprovalPending:
			return a, nil
		case same:
			return q.catalog.UpdateApproval(ctx, a.ID, func(a *catalog.Approval) error {
				a.Used = a.Scope == warren.Once
				return nil
			})
		case a.ID == awaited && a.Status == warren.ApprovalDenied:
			// Those that were held together are refused together.
			return a, nil
		case a.Status == warren.ApprovalPending && live(a):
			pending++
		}
		if needed(a) {
			inForce++
		}
		if time.Since(a.CreatedAt) < burstTime {
			recent++
		}
	}
	switch {
	case pending >= MaxPending:
		return request, policy.Refuse(rule, "%d of the sandbox's requests already wait for a person", pending)
	case inForce >= maxLive:
		return request, policy.Refuse(rule, "the sandbox already has %d approvals in force; a person must remove some", inForce)
	case recent >= maxFinished:
		return request, policy.Refuse(rule, "the sandbox has asked %d times in %s; wait, and send it again", recent, burstTime)
	}
	request.ID = uuid.NewString()
	request.Status = warren.ApprovalPending
	request.CreatedAt = time.Now().UTC()
	request.ExpiresAt = request.CreatedAt.Add(Life)
	if err := q.prune(ctx, all); err != nil {
		return request, err
	}
	return request, q.catalog.CreateApproval(ctx, request)
}

func (q *Queue) prune(ctx context.Context, all []catalog.Approval) error {
	finished := slices.DeleteFunc(all, needed)
	slices.SortFunc(finished, func(a, b catalog.Approval) int { return b.CreatedAt.Compare(a.CreatedAt) })
	var ids []string
	for _, a := range finished[min(len(finished), maxFinished):] {
		ids = append(ids, a.ID)
	}
	return q.catalog.DeleteApprovals(ctx, ids...)
}

// Stands reports whether the approval that let a connection open still holds.
func (q *Queue) Stands(sandboxID string, granted warren.ApprovalScope, t policy.Target) bool {
	if a, ok := standing(q.catalog.ApprovalsOf(sandboxID), warren.Approval{Host: t.Host, Port: int(t.Port)}); ok {
		return a.Status == warren.ApprovalApproved
	}
	return granted == warren.Once
}

// Decision is what someone has decided.
type Decision struct {
	Status warren.ApprovalStatus
	Scope  warren.ApprovalScope
	By     string
	// IfPending has it overrule no earlier one.
	IfPending bool
}

// Decide records a decision. One that stands can be changed, and also settles every
// other question about its host and port.
func (q *Queue) Decide(ctx context.Context, id string, decision Decision) (warren.Approval, error) {
	status, scope := decision.Status, decision.Scope
	if scope != warren.Once && scope != warren.Always {
		return warren.Approval{}, warren.Invalidf("scope", "scope must be %s or %s", warren.Once, warren.Always)
	}
	a, err := q.catalog.Approval(id)
	if err != nil {
		return warren.Approval{}, err
	}
	defer q.turn(a.Asker())()
	a, err = q.catalog.UpdateApproval(ctx, id, func(a *catalog.Approval) error {
		switch {
		case decision.IfPending && a.Status != warren.ApprovalPending:
			return nil
		case Expired(a.Approval):
			return warren.Errorf(warren.ErrConflict, "approval %s has expired; have the sandbox ask again", id)
		case scope == warren.Once && a.Used:
			return warren.Errorf(warren.ErrConflict,
				"approval %s is already %s, and has had its effect; a retry asks again, under a new id", id, a.Status)
		case a.Status == status && a.Scope == scope:
			return nil
		case scope == warren.Once && a.Scope == warren.Always:
			return warren.Errorf(warren.ErrConflict,
				"approval %s is already %s for good; change it for good, or remove it so that the sandbox asks again", id, a.Status)
		}
		a.Status = status
		a.Scope = scope
		a.Used = false
		a.DecidedBy = decision.By
		a.DecidedAt = time.Now().UTC()
		a.ExpiresAt = time.Time{}
		if scope == warren.Once {
			a.ExpiresAt = a.DecidedAt.Add(Life)
		}
		return nil
	})
	if err != nil || a.Scope != warren.Always {
		return a.Approval, err
	}
	for _, other := range q.catalog.ApprovalsOf(a.Asker()) {
		if other.ID != a.ID && alike(other.Approval, a.Approval) && live(other) && err == nil {
			_, err = q.catalog.UpdateApproval(ctx, other.ID, func(other *catalog.Approval) error {
				other.Status = a.Status
				other.Scope = warren.Once
				other.Used = true
				other.DecidedBy = a.DecidedBy
				other.DecidedAt = a.DecidedAt
				other.ExpiresAt = a.DecidedAt.Add(Life)
				return nil
			})
		}
	}
	return a.Approval, err
}
