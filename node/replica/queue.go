package replica

import (
	"context"
	"sync"
	"time"
)

// queue hands out ids in order, each to one worker at a time. The zero value is ready.
type queue struct {
	mu    sync.Mutex
	order []string
	// waiting has the ids that are due, working those that a worker has, and timed those that will be due.
	waiting, working, timed map[string]bool
	// grew is closed at the next id, if a worker is idle.
	grew chan struct{}
}

func (q *queue) lock() {
	q.mu.Lock()
	if q.waiting == nil {
		q.waiting, q.working, q.timed = map[string]bool{}, map[string]bool{}, map[string]bool{}
	}
}

func (q *queue) add(ids ...string) {
	q.lock()
	defer q.mu.Unlock()
	for _, id := range ids {
		if !q.waiting[id] && !q.working[id] {
			q.order = append(q.order, id)
		}
		q.waiting[id] = true
	}
	if q.grew != nil {
		close(q.grew)
		q.grew = nil
	}
}

func (q *queue) addAfter(wait time.Duration, id string) {
	q.lock()
	defer q.mu.Unlock()
	if q.timed[id] {
		return
	}
	q.timed[id] = true
	time.AfterFunc(wait, func() {
		q.lock()
		delete(q.timed, id)
		q.mu.Unlock()
		q.add(id)
	})
}

func (q *queue) work(ctx context.Context, do func(id string)) {
	for ctx.Err() == nil {
		id, grew := q.take()
		if grew != nil {
			select {
			case <-grew:
			case <-ctx.Done():
			}
			continue
		}
		do(id)
		q.lock()
		delete(q.working, id)
		if q.waiting[id] {
			q.order = append(q.order, id)
		}
		q.mu.Unlock()
	}
}

// take returns an id, or else what to wait on.
func (q *queue) take() (id string, grew <-chan struct{}) {
	q.lock()
	defer q.mu.Unlock()
	if len(q.order) == 0 {
		if q.grew == nil {
			q.grew = make(chan struct{})
		}
		return "", q.grew
	}
	id, q.order = q.order[0], q.order[1:]
	delete(q.waiting, id)
	q.working[id] = true
	return id, nil
}
