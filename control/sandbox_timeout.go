package control

import (
	"context"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

// SetTimeout gives a sandbox that is awake that many seconds from now. Any node can be asked.
func (l *Lifecycle) SetTimeout(ctx context.Context, caller Caller, ref string, seconds int) error {
	sb, err := l.sandboxFinder.findOwn(caller, ref)
	if err == nil {
		_, err = l.catalog.ApplyToSandbox(ctx, sb.ID, sandbox.SetTimeout{Seconds: seconds})
	}
	return err
}

// Resume returns once a sandbox is ready. If it has a timeout, it then has at least that many seconds.
// A paused one that another user resumes gets only what a wake gives it, so that they can't have it deleted.
func (l *Lifecycle) Resume(ctx context.Context, caller Caller, ref string, dropMemory bool, seconds int) error {
	find := l.sandboxFinder.findUsable
	if dropMemory {
		find = l.sandboxFinder.findOwn
	}
	sb, err := find(caller, ref)
	if err != nil {
		return err
	}
	if sb.CreatedBy != caller.User {
		seconds = 0
	}
	if err := l.node.Start(ctx, sb.ID, sandbox.Start{DropMemory: dropMemory && !sb.Awake(), TimeoutSeconds: seconds}); err != nil {
		return err
	}
	if sb.Awake() {
		if _, err := l.catalog.ApplyToSandbox(ctx, sb.ID, sandbox.SetTimeout{Seconds: seconds, Extend: true}); err != nil {
			return err
		}
	}
	now, err := l.owners.wait(ctx, sb.ID)
	if err == nil && !now.Ready() {
		return warren.Errorf(warren.ErrConflict, "sandbox %q was stopped again before it was ready", now.Name)
	}
	return err
}
