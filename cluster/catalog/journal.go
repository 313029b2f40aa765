package catalog

import "sync"

// journal queues the changes that this node asked for, so that writing them down never holds Raft up.
type journal struct {
	// writing is held while changes are written, which keeps them in order.
	writing sync.Mutex

	mu    sync.Mutex
	write func(Change)
	queue []Change
}

func (j *journal) add(change Change) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.write != nil {
		j.queue = append(j.queue, change)
	}
}

func (j *journal) flush() {
	j.writing.Lock()
	defer j.writing.Unlock()
	j.mu.Lock()
	queue, write := j.queue, j.write
	j.queue = nil
	j.mu.Unlock()
	for _, change := range queue {
		write(change)
	}
}

// SetJournal has write called with each later change that this node asks for, in the order of the log.
// Whoever asked for the change makes the call before it returns, so write may be slow. It may read the
// catalog, and may change nothing there. Nil ends the calls, once those that are due have been made.
func (c *Catalog) SetJournal(write func(Change)) {
	j := &c.state.watchers.journal
	j.flush()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.write = write
	j.queue = nil
}

// FlushJournal returns once the journal has every change that this node has applied.
func (c *Catalog) FlushJournal() { c.state.watchers.journal.flush() }
