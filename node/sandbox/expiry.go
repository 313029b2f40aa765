package sandbox

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// maxUnanswered is how many idle checks a guest may ignore before it counts as idle.
const maxUnanswered = 3

// stopIfIdle asks the guest only when the node has seen no use for a whole TTL,
// because a command can run with nobody attached.
func (b *box) stopIfIdle(sb catalog.Sandbox) (wait time.Duration, err error) {
	ttl := time.Duration(sb.IdleTTLSeconds) * time.Second
	if ttl == 0 {
		return untilWoken, nil
	}
	if b.locked(func() { wait = b.untilIdle(ttl) }); wait > 0 {
		return wait, nil
	}

	ctx, cancel := b.while(unmoved(sb))
	defer cancel()
	brief, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	activity, err := b.agent.Activity(brief)
	if b.unanswered++; err == nil {
		b.unanswered = 0
	}
	switch {
	case ctx.Err() != nil:
		return atOnce, nil
	case err != nil && b.unanswered < maxUnanswered:
		return afterFault, nil
	case err == nil && (activity.Running > 0 || activity.IdleFor < ttl):
		// The floor keeps a lying guest from being asked without pause.
		return min(max(ttl-activity.IdleFor, time.Second), ttl), nil
	}

	b.locked(func() {
		wait = b.untilIdle(ttl)
		b.retiring = wait <= 0
	})
	if wait > 0 {
		return wait, nil
	}
	defer b.locked(func() { b.retiring = false })
	return atOnce, b.commit(sb, func(now *catalog.Sandbox) {
		if now.IdleTTLSeconds == sb.IdleTTLSeconds {
			rest(now, warren.SandboxStopped, fmt.Sprintf("it was idle for %s", ttl))
			// A service URL should find its server still running. A guest that doesn't
			// answer can't be frozen.
			serving := now.Persistent && slices.ContainsFunc(now.Links, catalog.Link.Serving)
			now.Pausing = (now.PreserveMemoryOnStop || serving) && err == nil
		}
	})
}

func (b *box) untilIdle(ttl time.Duration) time.Duration {
	if b.users > 0 {
		return ttl
	}
	return ttl - time.Since(b.lastUsed)
}

func (b *box) deleteIfOverdue(sb catalog.Sandbox) (wait time.Duration, err error) {
	if sb.DeleteAfterStopSeconds == 0 || sb.StoppedAt == nil || sb.Leaving || sb.Suspended() {
		return untilWoken, nil
	}
	if wait := time.Until(sb.StoppedAt.Add(time.Duration(sb.DeleteAfterStopSeconds) * time.Second)); wait > 0 {
		return wait, nil
	}
	return atOnce, b.commit(sb, func(now *catalog.Sandbox) {
		if now.DeleteAfterStopSeconds == sb.DeleteAfterStopSeconds && !now.Leaving {
			now.Status, now.StoppedAt = warren.SandboxDeleting, nil
		}
	})
}
