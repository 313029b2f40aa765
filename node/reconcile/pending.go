package reconcile

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/sandbox"
)

// PendingVM is a running machine that is no sandbox yet: a fork's child until all have
// started, a clone in a warm pool, or the builder of a blueprint. The catalog
// doesn't know it, and a restart of the node removes it.
type PendingVM struct {
	// Sandbox is the record that it is to have.
	Sandbox sandbox.Record
	worker  *worker
	root    string
	// tenant is the one whose pages its machine shares.
	tenant tenant.ID
}

// StartPending starts a machine for a record that is yet to be made. It resumes a
// capture that has memory. Otherwise it boots on root, from any capture's disk.
func (r *Reconciler) StartPending(ctx context.Context, sb sandbox.Record, root string, from *capture.Capture) (*PendingVM, error) {
	p := &PendingVM{Sandbox: sb, worker: r.newWorker(sb.ID), root: root, tenant: r.tenantOf(sb)}
	m, err := p.start(ctx, from)
	if err != nil {
		err = r.cfg.Capacity.Explain(err)
		p.Discard()
		return nil, err
	}
	p.worker.attach(m, sb.Epoch)
	return p, nil
}

func (p *PendingVM) start(ctx context.Context, from *capture.Capture) (machine.Machine, error) {
	w := p.worker
	if err := os.Mkdir(w.dir, 0o700); err != nil {
		return nil, err
	}
	if err := w.mark(pendingMark); err != nil {
		return nil, err
	}
	if from != nil && from.Memory != nil {
		return w.cloneCapture(ctx, p.Sandbox, from, w.up(p.Sandbox))
	}
	return w.coldBoot(ctx, p.Sandbox, p.root, from)
}

// Connect lets it out as its record says. Otherwise its connections wait until it is a sandbox.
func (p *PendingVM) Connect() {
	if p.worker.session != nil {
		p.worker.session.SetPolicy(p.Sandbox)
	}
}

// Agent returns the client of its guest's agent.
func (p *PendingVM) Agent() *client.Client { return p.worker.agent }

// Ended reports whether its machine has ended.
func (p *PendingVM) Ended() bool { return p.worker.hasEnded() }

// While returns a context that ends when its machine ends or stalls.
func (p *PendingVM) While(ctx context.Context) (context.Context, context.CancelFunc) {
	return p.worker.machine.While(ctx)
}

// Capture stages a capture of it. After a [capture.Final] one it can only be discarded.
func (p *PendingVM) Capture(ctx context.Context, kind capture.Kind) (*capture.Capture, error) {
	c, err := p.worker.captureWithNames(ctx, cmp.Or(p.worker.machine.PackedRoot(), p.root), kind)
	if err != nil || kind == capture.Final {
		return c, err
	}
	if err := p.worker.agent.Thaw(ctx); err != nil {
		c.Remove()
		return nil, err
	}
	return c, nil
}

// Assign gives it the names and settings of another record, under its own id.
func (p *PendingVM) Assign(ctx context.Context, sb sandbox.Record) error {
	w := p.worker
	if w.parent.tenantOf(sb) != p.tenant {
		return errors.New("its snapshot has been shared, or taken back, since it started")
	}
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	sb.ID = w.id
	p.Sandbox = sb
	if w.ignoresStartup(ctx, sb) {
		return errors.New("its agent is too old for a startup command")
	}
	if err := w.cfg.Booter.Identify(ctx, w.machine, w.identity(sb)); err != nil {
		return err
	}
	return w.machine.CapCPU(sb.CPUMillicores)
}

// Discard ends it, and removes its files.
func (p *PendingVM) Discard() {
	w := p.worker
	if err := w.discard(); err != nil {
		w.log.Warn("remove a machine that has no record", "error", err)
	}
	w.cfg.Capacity.Release(w.id)
}

// Commit makes ready sandboxes of all the machines in one commit, or discards them all.
func (r *Reconciler) Commit(ctx context.Context, pending ...*PendingVM) ([]sandbox.Record, error) {
	// With their workers already here, a request that finds a new record waits for the right one.
	r.mu.Lock()
	for _, p := range pending {
		r.workers[p.worker.id] = p.worker
	}
	r.mu.Unlock()
	r.cfg.Booter.Faults.Pass("enter")
	records, err := r.createReady(ctx, pending)
	r.cfg.Booter.Faults.Pass("entered")
	if errors.Is(err, catalog.ErrInDoubt) {
		// The node is stopping, and its next start keeps them or removes them.
		return nil, err
	}
	for _, p := range pending {
		w := p.worker
		if err != nil {
			w.locked(func() { delete(r.workers, w.id) })
			p.Discard()
			continue
		}
		w.unmark(pendingMark)
		w.attach(w.machine, w.epoch)
		w.locked(func() { r.launchLocked(w) })
	}
	return records, err
}

func (r *Reconciler) createReady(ctx context.Context, pending []*PendingVM) ([]sandbox.Record, error) {
	if r.shuttingDown.Load() {
		return nil, errClosing
	}
	var records []sandbox.Record
	for _, p := range pending {
		sb, err := sandbox.Apply(p.Sandbox, sandbox.Started{}, time.Now())
		if err != nil {
			return nil, err
		}
		records = append(records, sb)
	}
	if err := r.cfg.Catalog.CreateSandboxes(catalog.WaitForOutcome(ctx), records); err != nil {
		return nil, err
	}
	return records, nil
}
