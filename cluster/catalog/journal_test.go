package catalog

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

// openWithSandboxes returns a catalog whose sandboxes have the ids "0", "1" and so on.
func openWithSandboxes(t *testing.T, count int) *Catalog {
	c := open(t, t.TempDir())
	testenv.Must(t, c.CreateSnapshot(t.Context(), Snapshot{Snapshot: warren.Snapshot{ID: "s", Name: "app"}}))
	for i := range count {
		testenv.Must(t, c.CreateSandbox(t.Context(), newStored(fmt.Sprint(i), "u", fmt.Sprint(i)).Record()))
	}
	return c
}

func warn(t *testing.T, c *Catalog, id int, message string) {
	if _, err := c.ApplyToSandbox(t.Context(), fmt.Sprint(id), sandbox.Warned{Message: message}); err != nil {
		t.Errorf("change sandbox %d: %v", id, err)
	}
}

// recorder is a journal's subscriber that checks each change against its event.
type recorder struct {
	t         *testing.T
	mu        sync.Mutex
	revisions []uint64
	messages  []string
}

func (r *recorder) write(change Change) {
	_, after, _ := Sides[sandbox.Record](change)
	if change.Event != (sandbox.Warned{Message: after.Message}) {
		r.t.Errorf("the change to %q came with the event %v", after.Message, change.Event)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.revisions = append(r.revisions, after.Revision)
	r.messages = append(r.messages, after.Message)
}

func (r *recorder) has(message string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.messages, message)
}

func (r *recorder) checkOrder(count int) {
	r.t.Helper()
	testenv.Equal(r.t, "the number of changes", len(r.revisions), count)
	testenv.Equal(r.t, "their order", r.revisions, slices.Compact(slices.Sorted(slices.Values(r.revisions))))
}

func TestTheJournalHasEachEventInCommitOrderBeforeItsCallerReturns(t *testing.T) {
	const callers, rounds = 8, 5
	c, journal := openWithSandboxes(t, callers/2), &recorder{t: t}
	c.SetJournal(journal.write)
	var all sync.WaitGroup
	for caller := range callers {
		all.Go(func() {
			for round := range rounds {
				message := fmt.Sprint(caller, "/", round)
				// Two callers share each sandbox, so some proposals lose and are made again.
				warn(t, c, caller/2, message)
				if !journal.has(message) {
					t.Errorf("the change %s returned before it was in the journal", message)
				}
			}
		})
	}
	all.Wait()
	journal.checkOrder(callers * rounds)

	c.SetJournal(nil)
	warn(t, c, 0, "later")
	testenv.Equal(t, "a change after the journal was ended is in it", journal.has("later"), false)
}

func TestABlockedJournalDoesNotHoldUpRaft(t *testing.T) {
	const count = 4
	c, journal := openWithSandboxes(t, count), &recorder{t: t}
	entered, released := make(chan struct{}, count), make(chan struct{})
	c.SetJournal(func(change Change) {
		entered <- struct{}{}
		<-released
		journal.write(change)
	})
	var all sync.WaitGroup
	release := sync.OnceFunc(func() {
		close(released)
		all.Wait()
	})
	defer release()

	all.Go(func() { warn(t, c, 0, "first") })
	<-entered
	for id := 1; id < count; id++ {
		all.Go(func() { warn(t, c, id, "later") })
		testenv.Eventually(t, "a later change is applied", func() bool {
			sb, _ := c.Sandbox(fmt.Sprint(id))
			return sb.Message == "later"
		})
	}
	testenv.Must(t, c.Sync(t.Context()))

	release()
	journal.checkOrder(count)
}
