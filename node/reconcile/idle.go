package reconcile

import (
	"context"
	"time"

	"github.com/warren-sandbox/warren/sandbox"
)

// looksPerTTL is how often in an idle TTL the node reads a machine's counters.
const looksPerTTL = 4

// lastPacketWait lets a guest on QEMU finish closing the node's connection to it.
const lastPacketWait = 250 * time.Millisecond

// pauseIfIdle pauses a sandbox that has had no request, run no command and done no work for a whole TTL.
func (w *worker) pauseIfIdle(sb sandbox.Record) (wait time.Duration, err error) {
	ttl := time.Duration(sb.IdleTTLSeconds) * time.Second
	// One with a deadline was promised that long.
	if ttl == 0 || !sb.Timeout.At.IsZero() {
		return untilWoken, nil
	}
	nextLook := max(ttl/looksPerTTL, time.Second)
	w.lookForWork()
	w.locked(func() { wait = w.untilIdle(ttl) })
	if wait > 0 {
		return min(wait, nextLook), nil
	}

	ctx, cancel := w.untilOvertaken(sb)
	defer cancel()
	wait = w.untilCommandsIdle(ctx, ttl)
	if ctx.Err() != nil {
		return atOnce, nil
	}
	if wait > 0 {
		return min(wait, nextLook), nil
	}

	w.locked(func() {
		wait = w.untilIdle(ttl)
		w.goingIdle = wait <= 0
	})
	if wait > 0 {
		return min(wait, nextLook), nil
	}
	defer w.locked(func() { w.goingIdle = false })
	return atOnce, w.report(sb, sandbox.WentIdle{TTLSeconds: sb.IdleTTLSeconds})
}

// postponeIdle gives a running sandbox a whole TTL again. If that is too late, it waits until the pause is recorded.
func (r *Reconciler) postponeIdle(ctx context.Context, id string) error {
	r.mu.Lock()
	w := r.workers[id]
	if w == nil {
		r.mu.Unlock()
		return nil
	}
	w.lastUsed = time.Now()
	tooLate, stepped := w.goingIdle, w.stepped
	r.mu.Unlock()
	if !tooLate {
		return nil
	}
	select {
	case <-stepped:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// lookForWork counts it as use if the machine has worked since the last look, or if that can't be told.
func (w *worker) lookForWork() {
	now, err := w.machine.Counters()
	if err != nil && !w.hasEnded() {
		w.log.Warn("see whether the sandbox is idle", "error", err)
	}
	if err != nil || now.WorkedSince(w.counters) {
		w.locked(func() { w.lastUsed = time.Now() })
	}
	w.counters = now
}

// discountCheckpoint keeps the processor time and packets that a checkpoint took from counting as work.
// What it wrote to the disk still counts, since that is what the guest's programs had yet to sync.
func (w *worker) discountCheckpoint() {
	time.Sleep(lastPacketWait)
	now, err := w.machine.Counters()
	if err == nil {
		now.DiskWritten = w.counters.DiskWritten
		w.counters = now
	}
}

// untilCommandsIdle asks the guest, since a command can wait with nobody attached.
func (w *worker) untilCommandsIdle(ctx context.Context, ttl time.Duration) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	activity, err := w.agent.Activity(ctx)
	// Answering took processor time, and on QEMU packets. If this fails, the next look says so.
	w.counters, _ = w.machine.Counters()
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

// untilIdle goes by the requests that the sandbox has had. The caller holds the lock.
func (w *worker) untilIdle(ttl time.Duration) time.Duration {
	if w.users > 0 {
		return ttl
	}
	return ttl - time.Since(w.lastUsed)
}
