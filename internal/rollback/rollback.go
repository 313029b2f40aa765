// Package rollback undoes the finished steps of work that then fails.
package rollback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// grace bounds the undo steps, which the caller's cancellation no longer does.
const grace = time.Minute

// Stack is a list of undo steps. The zero value is empty.
type Stack []func(context.Context) error

// Push adds the undo of a step that has just succeeded.
func (s *Stack) Push(undo func(context.Context) error) { *s = append(*s, undo) }

// RunOnError runs every step, newest first, if *err is set, and adds their
// failures to it. Cancelling ctx doesn't stop them. Call it with defer.
func (s *Stack) RunOnError(ctx context.Context, err *error) {
	if *err == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	for _, undo := range slices.Backward(*s) {
		if undoErr := undo(ctx); undoErr != nil {
			*err = errors.Join(*err, fmt.Errorf("clean up: %w", undoErr))
		}
	}
}
