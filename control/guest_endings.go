package control

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/sandbox"
)

// endings remembers what last ended each sandbox's processes. A record says that only until
// the sandbox's next start, and a client that comes back for its command starts it.
type endings struct {
	mu        sync.Mutex
	bySandbox map[string]*atomic.Pointer[client.Ending]
}

// watch begins from what the records say now.
func (e *endings) watch(cat *catalog.Catalog) (stop func()) {
	e.bySandbox = map[string]*atomic.Pointer[client.Ending]{}
	stop = cat.Watch(e.changed)
	for _, sb := range cat.Sandboxes() {
		if !sb.HasProcesses() && sb.StoppedAt != nil {
			e.of(sb.ID).CompareAndSwap(nil, &client.Ending{At: *sb.StoppedAt, What: "stopped", Why: sb.Message})
		}
	}
	return stop
}

// of returns where a sandbox's latest ending is kept. That stays readable after the sandbox is deleted.
func (e *endings) of(id string) *atomic.Pointer[client.Ending] {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.bySandbox[id] == nil {
		e.bySandbox[id] = new(atomic.Pointer[client.Ending])
	}
	return e.bySandbox[id]
}

func (e *endings) changed(change catalog.Change) {
	before, after, ok := catalog.Sides[sandbox.Record](change)
	if !ok || before.ID == "" {
		return
	}
	if what, why := endingBetween(before, after); what != "" {
		e.of(before.ID).Store(&client.Ending{At: time.Now(), What: what, Why: why})
	}
	if after.ID == "" {
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.bySandbox, before.ID)
	}
}

// endingBetween returns nothing for a change that the sandbox's processes outlive, such as a pause or a move.
func endingBetween(before, after sandbox.Record) (what, why string) {
	switch {
	case after.ID == "" || after.Deleting():
		return "was deleted", ""
	case !after.LastFailover.At.Equal(before.LastFailover.At):
		return "went back to its last checkpoint", "node " + before.Node + " was lost"
	case after.Contents.Replaced && !before.Contents.Replaced:
		return "was restored from a snapshot", ""
	case before.HasProcesses() && !after.HasProcesses():
		return "stopped", after.Message
	}
	return "", ""
}
