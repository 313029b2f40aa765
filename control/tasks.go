package control

import (
	"context"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
)

var errClosing = warren.Errorf(warren.ErrUnavailable, "the node is shutting down")

// tasks owns the services' background work, and ends it when the node closes.
type tasks struct {
	// ctx lasts as long as background work may.
	ctx    context.Context
	cancel context.CancelFunc

	// mu keeps work from starting while close waits.
	mu      sync.Mutex
	running sync.WaitGroup
}

func newTasks(ctx context.Context) *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return t
}

// start runs work in the background, unless the node is closing.
func (t *tasks) start(work func()) (started bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Go(work)
	return true
}

// close cancels the work, and waits for it to end.
func (t *tasks) close() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}

// sleep waits for d, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
