package reconcile

import (
	"context"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/sandbox"
)

var errCaptureCutShort = warren.Errorf(warren.ErrConflict,
	"the capture was cut short, as the sandbox was deleted or restored or the node is shutting down")

// Capture stages a capture of a sandbox, which carries on as it was. It also returns the sandbox's record of that moment.
func (r *Reconciler) Capture(ctx context.Context, id string, memory bool) (*capture.Capture, sandbox.Record, error) {
	if memory {
		return r.capture(ctx, id, capture.WithMemory)
	}
	return r.capture(ctx, id, capture.DiskOnly)
}

// CaptureForFork is [Reconciler.Capture] of the kind [capture.Fork].
func (r *Reconciler) CaptureForFork(ctx context.Context, id string) (*capture.Capture, sandbox.Record, error) {
	return r.capture(ctx, id, capture.Fork)
}

func (r *Reconciler) capture(ctx context.Context, id string, kind capture.Kind) (*capture.Capture, sandbox.Record, error) {
	type outcome struct {
		capture *capture.Capture
		record  sandbox.Record
		err     error
	}
	done := make(chan outcome)
	r.mu.Lock()
	w := r.workerLocked(id)
	w.captures = append(w.captures, func(sb sandbox.Record) {
		if ctx.Err() != nil {
			return
		}
		c, err := w.captureFor(ctx, sb, kind)
		select {
		case done <- outcome{c, sb, err}:
		case <-ctx.Done():
			if c != nil {
				c.Remove()
			}
		case <-r.ctx.Done():
		}
	})
	w.wake()
	r.mu.Unlock()

	select {
	case o := <-done:
		return o.capture, o.record, o.err
	case <-ctx.Done():
		return nil, sandbox.Record{}, context.Cause(ctx)
	case <-r.ctx.Done():
	case <-w.gone:
	}
	return nil, sandbox.Record{}, r.whyGone(id, "captured")
}

// whyGone says why a sandbox's worker ended before it could run a job.
func (r *Reconciler) whyGone(id, done string) error {
	if r.ctx.Err() != nil {
		return errClosing
	}
	if r.cfg.Catalog.PeekSandbox(id).Exists() {
		return ErrMoved
	}
	return warren.Errorf(warren.ErrNotFound, "the sandbox was deleted before it could be %s", done)
}

// captureFor takes a capture for a request, for as long as that waits and the sandbox keeps its contents.
func (w *worker) captureFor(request context.Context, sb sandbox.Record, kind capture.Kind) (*capture.Capture, error) {
	ctx, cancel := w.while(func(now sandbox.Record) bool {
		return !now.Deleting() && (now.Epoch == sb.Epoch || now.Contents.Disk)
	})
	defer cancel()
	defer context.AfterFunc(request, cancel)()
	c, err := w.capture(ctx, sb, kind)
	if err != nil && ctx.Err() != nil {
		return nil, errCaptureCutShort
	}
	return c, err
}

func (w *worker) capture(ctx context.Context, sb sandbox.Record, kind capture.Kind) (*capture.Capture, error) {
	memory := kind != capture.DiskOnly
	status := sandbox.Status(sb, sandbox.OwnerAnswers)
	switch {
	case w.machine != nil:
		return w.captureRunning(ctx, sb, kind)
	case sb.Paused():
		return w.capturePaused(ctx, sb, memory)
	case memory:
		return nil, warren.Errorf(warren.ErrConflict, "sandbox %q is %s, and has no memory; start it first", sb.Name, status)
	case !sb.Contents.Disk:
		return nil, warren.Errorf(warren.ErrConflict, "sandbox %q is %s, and has no disk; start it first", sb.Name, status)
	}
	root, err := w.root(ctx, sb)
	if err != nil {
		return nil, err
	}
	return w.cfg.Captures.FromDisk(ctx, root, w.disk())
}

func (w *worker) captureRunning(ctx context.Context, sb sandbox.Record, kind capture.Kind) (*capture.Capture, error) {
	w.writeBackForCapture(ctx, sb)
	c, err := w.captureMachine(ctx, sb, kind)
	w.thaw()
	w.locked(func() { w.lastUsed = time.Now() })
	return c, err
}

func (w *worker) capturePaused(ctx context.Context, sb sandbox.Record, memory bool) (*capture.Capture, error) {
	saved, err := w.loadSaved(ctx, sb, memory)
	if err != nil {
		return nil, err
	}
	if !memory {
		return w.cfg.Captures.FromDisk(ctx, saved.Root(), saved.Disk())
	}
	return w.cfg.Captures.FromCapture(ctx, saved)
}

// captureMachine captures the machine, and leaves it for [worker.thaw].
func (w *worker) captureMachine(ctx context.Context, sb sandbox.Record, kind capture.Kind) (*capture.Capture, error) {
	root, err := w.root(ctx, sb)
	if err != nil {
		return nil, err
	}
	if err := w.mark(frozenMark); err != nil {
		return nil, w.cfg.Capacity.Explain(err)
	}
	w.frozen = true
	running, cancel := w.machine.While(ctx)
	defer cancel()
	return w.captureWithNames(running, root, kind)
}

// captureWithNames captures the machine together with the table of names that its memory depends on.
func (w *worker) captureWithNames(ctx context.Context, root string, kind capture.Kind) (*capture.Capture, error) {
	c, err := w.cfg.Captures.FromMachine(ctx, w.machine, root, w.disk(), kind)
	if err != nil || c.Memory == nil {
		return c, err
	}
	if err := copyNames(w.dir, c.Dir); err != nil {
		err = w.cfg.Capacity.Explain(err)
		c.Remove()
		return nil, err
	}
	return c, nil
}

// MemoryNeeds is what a node must offer to resume a sandbox that is running or paused here.
func (r *Reconciler) MemoryNeeds(id string) sandbox.Platform {
	r.mu.Lock()
	w := r.workerLocked(id)
	m := w.machine
	r.mu.Unlock()
	if m != nil {
		return r.cfg.Captures.NeedsOf(m)
	}
	if needs := capture.MemoryIn(w.saved()).Needs(); needs != (sandbox.Platform{}) {
		return needs
	}
	return r.cfg.Captures.Offers()
}
