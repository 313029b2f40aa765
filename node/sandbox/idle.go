package sandbox

import (
	"context"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// looksPerTTL is how often in an idle TTL the node reads a machine's counters.
const looksPerTTL = 4

// lastPacketWait lets a guest on QEMU finish closing the node's connection to it.
const lastPacketWait = 250 * time.Millisecond

// pauseIfIdle pauses a sandbox that has had no request, run no command and done no work for a whole TTL.
func (b *box) pauseIfIdle(sb catalog.Sandbox) (wait time.Duration, err error) {
	ttl := time.Duration(sb.IdleTTLSeconds) * time.Second
	if ttl == 0 {
		return untilWoken, nil
	}
	nextLook := max(ttl/looksPerTTL, time.Second)
	b.lookForWork()
	b.locked(func() { wait = b.untilIdle(ttl) })
	if wait > 0 {
		return min(wait, nextLook), nil
	}

	ctx, cancel := b.while(unmoved(sb))
	defer cancel()
	wait = b.untilCommandsIdle(ctx, ttl)
	if ctx.Err() != nil {
		return atOnce, nil
	}
	if wait > 0 {
		return min(wait, nextLook), nil
	}

	b.locked(func() {
		wait = b.untilIdle(ttl)
		b.retiring = wait <= 0
	})
	if wait > 0 {
		return min(wait, nextLook), nil
	}
	defer b.locked(func() { b.retiring = false })
	return atOnce, b.commit(sb, func(now *catalog.Sandbox) {
		if now.IdleTTLSeconds != sb.IdleTTLSeconds {
			return
		}
		rest(now, warren.SandboxStopped, fmt.Sprintf("it was idle for %s", ttl))
		b.m.setCause(now, catalog.CauseIdle)
		now.Pausing = true
	})
}

// lookForWork counts it as use if the machine has worked since the last look, or if that can't be told.
func (b *box) lookForWork() {
	now, err := b.machine.Counters()
	if err != nil && !b.hasEnded() {
		b.log.Warn("see whether the sandbox is idle", "error", err)
	}
	if err != nil || now.WorkedSince(b.counters) {
		b.locked(func() { b.lastUsed = time.Now() })
	}
	b.counters = now
}

// discountCheckpoint keeps the processor time and packets that a checkpoint took from counting as work.
// What it wrote to the disk still counts, since that is what the guest's programs had yet to sync.
func (b *box) discountCheckpoint() {
	time.Sleep(lastPacketWait)
	now, err := b.machine.Counters()
	if err == nil {
		now.DiskWritten = b.counters.DiskWritten
		b.counters = now
	}
}

// untilCommandsIdle asks the guest, since a command can wait with nobody attached.
func (b *box) untilCommandsIdle(ctx context.Context, ttl time.Duration) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	activity, err := b.agent.Activity(ctx)
	// Answering took processor time, and on QEMU packets. If this fails, the next look says so.
	b.counters, _ = b.machine.Counters()
	switch {
	case err != nil:
		// A guest that doesn't answer can't be paused, and ending it would lose its work.
		return ttl
	case activity.Running > 0 || activity.IdleFor < ttl:
		// The floor keeps a lying guest from being asked without pause.
		return max(ttl-activity.IdleFor, time.Second)
	}
	return 0
}

func (b *box) untilIdle(ttl time.Duration) time.Duration {
	if b.users > 0 {
		return ttl
	}
	return ttl - time.Since(b.lastUsed)
}
