package approval

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
	"github.com/warren-sandbox/warren/sandbox"
)

type rig struct {
	*Queue
	t *testing.T
}

func newRig(t *testing.T) rig {
	cat, err := catalog.Open(t.Context(), catalog.Config{Dir: t.TempDir(), Node: "n"})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = cat.Close() })
	testenv.Must(t, cat.CreateSnapshot(t.Context(), catalog.Snapshot{Snapshot: warren.Snapshot{ID: "s"}}))
	testenv.Must(t, cat.CreateSandbox(t.Context(), sandbox.Record{ID: "b", Spec: sandbox.Spec{SnapshotID: "s"}}))
	d := NewQueue(cat)
	cat.Watch(func(catalog.Change) { d.Changed("b") })
	return rig{d, t}
}

// start asks count times at once, and gives each outcome as it comes.
func (r rig) start(ctx context.Context, digest string, count int) <-chan error {
	outcomes := make(chan error, count)
	for range count {
		go func() {
			_, err := r.Ask(ctx, warren.Approval{SandboxID: "b", Host: "a.test", Port: 443}, digest)
			outcomes <- err
		}()
	}
	return outcomes
}

func (r rig) pending(digest string) (id string) {
	testenv.Eventually(r.t, digest+" is pending", func() bool {
		for _, a := range r.catalog.Approvals() {
			if a.Request == digest && a.Status == warren.ApprovalPending && live(a) {
				id = a.ID
			}
		}
		return id != ""
	})
	return id
}

func (r rig) decide(id string, status warren.ApprovalStatus, scope warren.ApprovalScope) error {
	_, err := r.Decide(r.t.Context(), id, Decision{Status: status, Scope: scope})
	return err
}

func TestOneApprovalLetsOneOfManyThrough(t *testing.T) {
	r := newRig(t)
	outcomes := r.start(t.Context(), "post", 8)
	first := r.pending("post")
	testenv.Must(t, errors.Join(r.decide(first, warren.ApprovalApproved, warren.Once), <-outcomes))
	testenv.Fails(t, r.decide(first, warren.ApprovalApproved, warren.Once), warren.ErrConflict, "has had its effect")
	testenv.Fails(t, r.decide(first, warren.ApprovalDenied, warren.Once), warren.ErrConflict, "already approved")

	other := r.start(t.Context(), "get", 1)
	settled := r.pending("get")
	second := r.pending("post")
	testenv.Must(t, r.decide(second, warren.ApprovalDenied, warren.Always))
	for range 7 {
		testenv.Fails(t, <-outcomes, nil, second+" was denied")
	}
	testenv.Fails(t, <-other, nil, second+" was denied")
	a, err := r.catalog.Approval(settled)
	testenv.Equal(t, "the other question", []any{a.Status, a.Used, err}, []any{warren.ApprovalDenied, true, nil})
	target := policy.Target{Host: "a.test", Port: 443}
	testenv.Equal(t, "what went out once goes on", r.Stands("b", warren.Once, target), false)

	testenv.Must(t, errors.Join(r.decide(second, warren.ApprovalApproved, warren.Always), <-r.start(t.Context(), "any", 1)))
	testenv.Must(t, r.catalog.DeleteApprovals(t.Context(), second))
	testenv.Equal(t, "once that is taken back", []bool{r.Stands("b", warren.Always, target), r.Stands("b", warren.Once, target)}, []bool{false, true})
}

func TestAGuestCanAskOnlySoMuchAndADecisionOnlyLastsSoLong(t *testing.T) {
	r := newRig(t)
	ctx, giveUp := context.WithCancel(t.Context())
	var outcomes []<-chan error
	for i := range MaxPending {
		outcomes = append(outcomes, r.start(ctx, fmt.Sprint(i), 1))
	}
	testenv.Eventually(t, "all are pending", func() bool { return len(r.catalog.Approvals()) == MaxPending })
	testenv.Fails(t, <-r.start(ctx, "one more", 1), nil, "already wait for a person")
	giveUp()
	for i, outcome := range outcomes {
		testenv.Fails(t, <-outcome, nil, r.pending(fmt.Sprint(i)), "send it again")
	}

	id := r.pending("0")
	testenv.Must(t, r.decide(id, warren.ApprovalApproved, warren.Once))
	_, err := r.catalog.UpdateApproval(t.Context(), id, func(a *catalog.Approval) error {
		a.ExpiresAt = time.Now().Add(-time.Second)
		return nil
	})
	testenv.Must(t, err)
	retry := r.start(t.Context(), "0", 1)
	testenv.Must(t, r.decide(r.pending("0"), warren.ApprovalDenied, warren.Once))
	testenv.Fails(t, <-retry, nil, "was denied")
}

func TestAGuestThatIsAnsweredAtOnceStillCantFillTheCatalog(t *testing.T) {
	r := newRig(t)
	ask := func(digest string) error {
		a, err := r.look(t.Context(), catalog.Approval{Approval: warren.Approval{SandboxID: "b"}, Request: digest}, "")
		if err == nil {
			err = r.decide(a.ID, warren.ApprovalDenied, warren.Once)
		}
		return err
	}
	for i := range 3 * maxFinished {
		testenv.Must(t, r.catalog.CreateApproval(t.Context(), catalog.Approval{Approval: warren.Approval{
			ID: fmt.Sprint(i), SandboxID: "b", Status: warren.ApprovalDenied, Scope: warren.Once, CreatedAt: time.Now().Add(-time.Hour),
		}}))
	}
	testenv.Must(t, ask("one more"))
	testenv.Equal(t, "those kept", len(r.catalog.Approvals()), maxFinished+1)
	for _, a := range r.catalog.Approvals() {
		_, err := r.catalog.UpdateApproval(t.Context(), a.ID, func(a *catalog.Approval) error {
			a.CreatedAt = time.Now().Add(time.Hour)
			return nil
		})
		testenv.Must(t, err)
	}
	testenv.Fails(t, ask("too soon"), nil, "wait, and send it again")
}
