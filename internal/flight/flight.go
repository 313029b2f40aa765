// Package flight shares one run of slow work among all who want its result.
package flight

import (
	"context"
	"sync"
)

// Group runs at most one piece of work for each key. The zero value is ready.
type Group[V any] struct {
	mu      sync.Mutex
	flights map[string]*flight[V]
}

type flight[V any] struct {
	cancel context.CancelCauseFunc
	done   chan struct{}
	value  V
	err    error

	// The group's lock guards these.
	waiters map[*func(string)]bool
	news    string
}

// Work is what a group runs. It may report its progress.
type Work[V any] func(ctx context.Context, report func(string)) (V, error)

// Do runs work, or joins the run that has the same key. progress, if set, hears
// what that run reports, and must be quick. The run is cancelled when the last
// caller leaves, and that caller waits for it to clean up.
func (g *Group[V]) Do(ctx context.Context, key string, progress func(string), work Work[V]) (V, error) {
	var zero V
	if progress == nil {
		progress = func(string) {}
	}
	f, err := g.join(ctx, key, &progress, work)
	if err != nil {
		return zero, err
	}
	select {
	case <-f.done:
		return f.value, f.err
	case <-ctx.Done():
	}
	g.mu.Lock()
	delete(f.waiters, &progress)
	last := len(f.waiters) == 0
	g.mu.Unlock()
	if last {
		f.cancel(context.Cause(ctx))
		<-f.done
		// Work that was cut short can say more than the context does.
		if f.err != nil {
			return zero, f.err
		}
	}
	return zero, context.Cause(ctx)
}

func (g *Group[V]) join(ctx context.Context, key string, progress *func(string), work Work[V]) (*flight[V], error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f := g.flights[key]
	// A run that everyone has left is being cancelled, and is no use to a newcomer.
	for f != nil && len(f.waiters) == 0 && ctx.Err() == nil {
		g.mu.Unlock()
		select {
		case <-f.done:
		case <-ctx.Done():
		}
		g.mu.Lock()
		f = g.flights[key]
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if f == nil {
		f = g.start(ctx, key, work)
	} else if f.news != "" {
		(*progress)(f.news)
	}
	f.waiters[progress] = true
	return f, nil
}

func (g *Group[V]) start(ctx context.Context, key string, work Work[V]) *flight[V] {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	f := &flight[V]{cancel: cancel, done: make(chan struct{}), waiters: map[*func(string)]bool{}}
	if g.flights == nil {
		g.flights = map[string]*flight[V]{}
	}
	g.flights[key] = f
	go func() {
		defer cancel(nil)
		f.value, f.err = work(ctx, func(news string) {
			g.mu.Lock()
			defer g.mu.Unlock()
			f.news = news
			for progress := range f.waiters {
				(*progress)(news)
			}
		})
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.flights, key)
		close(f.done)
	}()
	return f
}
