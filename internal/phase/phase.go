// Package phase times the steps of a piece of work that passes through many packages.
package phase

import (
	"context"
	"log/slog"
	"time"
)

type key struct{}

// Watch has ended hear of each phase of the work that is done under the context. The work waits for it.
func Watch(ctx context.Context, ended func(name string)) context.Context {
	return context.WithValue(ctx, key{}, ended)
}

// End says that a phase has ended, and that the next begins.
func End(ctx context.Context, name string) {
	if ended, ok := ctx.Value(key{}).(func(string)); ok {
		ended(name)
	}
}

// Timer collects the phases of one goroutine's work.
type Timer struct {
	last   time.Time
	phases []any
}

// Since returns a timer whose first phase began at that time.
func Since(began time.Time) *Timer { return &Timer{last: began} }

// End notes the phase that has just ended.
func (t *Timer) End(name string) {
	now := time.Now()
	t.phases = append(t.phases, slog.Duration(name, now.Sub(t.last).Round(time.Microsecond)))
	t.last = now
}

// Phases returns how long each took, for a log.
func (t *Timer) Phases() []any { return t.phases }
