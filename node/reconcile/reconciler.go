// Package reconcile keeps each of a node's sandboxes in the state that its record wants.
//
// A request only commits an event to the record. Each sandbox has a worker, a goroutine that
// observes what is there, asks [sandbox.Next] for an action, takes it, and commits an event
// that says what happened. A node that restarts adopts the machines it finds, and goes on in the same way.
//
// It is implementation, and no part of Warren's Go API.
package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/snapshot"
	"github.com/warren-sandbox/warren/node/template"
	"github.com/warren-sandbox/warren/node/volume"
	"github.com/warren-sandbox/warren/sandbox"
)

var (
	errClosing = warren.Errorf(warren.ErrUnavailable, "the node is shutting down")
	// ErrMoved means that another node owns the sandbox now.
	ErrMoved = warren.Errorf(warren.ErrUnavailable, "the sandbox has just moved to another node; try again")
	// ErrCutOff means that another node may be about to.
	ErrCutOff = warren.Errorf(warren.ErrUnavailable, "the sandbox can fail over, and its node has lost touch with the cluster, "+
		"so it is cut off until that returns or it restarts elsewhere")
)

// Config is what sandboxes are made with.
type Config struct {
	// Dir holds a directory for each sandbox.
	Dir string
	// QuarantineDir takes the directories of sandboxes that the catalog doesn't know.
	QuarantineDir string
	Catalog       *catalog.Catalog
	Snapshots     *snapshot.Store
	Captures      *capture.Store
	Templates     *template.Cache
	Volumes       *volume.Store
	Booter        boot.Booter
	Capacity      *capacity.Ledger
	Egress        Egress
	Replicas      Replicas
	// RunConfig returns what the commands of a sandbox start from, given its snapshot.
	RunConfig func(sandbox.Record, catalog.Snapshot) warren.RunConfig
	// Leased reports whether the node holds its lease.
	Leased func() bool
	// CatalogIsCurrent says that the catalog can't be older than the files.
	CatalogIsCurrent bool
	// RestoredFromBackup says that the catalog has just been put back to an earlier time.
	RestoredFromBackup bool
}

// Reconciler runs the workers of a node's sandboxes. It is safe for concurrent use.
type Reconciler struct {
	cfg     Config
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	unwatch func()
	// shuttingDown is set by [Reconciler.Suspend].
	shuttingDown atomic.Bool

	// mu guards workers, and the shared fields of each.
	mu      sync.Mutex
	workers map[string]*worker
}

// Open adopts the machines that an earlier run left, and starts a worker for every sandbox.
// The catalog must have had a quorum read, or a stale one could cost a sandbox its machine or its disk.
func Open(ctx context.Context, cfg Config) (*Reconciler, error) {
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(cfg.Dir)
	if err != nil {
		return nil, err
	}
	r := &Reconciler{cfg: cfg, unwatch: func() {}, workers: map[string]*worker{}}
	r.ctx, r.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	for _, entry := range entries {
		if entry.IsDir() && uuid.Validate(entry.Name()) == nil {
			r.workers[entry.Name()] = r.newWorker(entry.Name())
		}
	}
	for _, sb := range r.owned() {
		r.workers[sb.ID] = r.newWorker(sb.ID)
	}
	for _, w := range r.workers {
		if err := w.adopt(ctx); err != nil {
			r.Close()
			return nil, fmt.Errorf("adopt sandbox %s: %w", w.id, err)
		}
	}
	r.mu.Lock()
	for _, w := range r.workers {
		r.running.Go(w.run)
	}
	r.mu.Unlock()
	r.unwatch = cfg.Catalog.Watch(r.catalogChanged)
	r.Review()
	r.running.Go(r.resumeSuspended)
	return r, nil
}

// Close leaves the machines that are up running, for the next start to adopt.
func (r *Reconciler) Close() {
	r.unwatch()
	r.mu.Lock()
	r.cancel(errClosing)
	r.mu.Unlock()
	r.running.Wait()

	r.mu.Lock()
	workers := slices.Collect(maps.Values(r.workers))
	r.mu.Unlock()
	for _, w := range workers {
		w.disconnect()
		if w.machine != nil {
			w.machine.Release()
		}
	}
}

// Review has every sandbox looked at again, for a change that is in none of their records.
func (r *Reconciler) Review() {
	for _, sb := range r.owned() {
		r.recordChanged(sb.ID)
	}
}

// Probe returns at once, unless the reconciler or the catalog is stuck.
func (r *Reconciler) Probe() {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, _ = r.cfg.Catalog.Sandbox("")
}

func (r *Reconciler) owns(sb sandbox.Record) bool { return sb.Node == r.cfg.Catalog.Self() }

func (r *Reconciler) owned() []sandbox.Record { return r.cfg.Catalog.SandboxesOn(r.cfg.Catalog.Self()) }

func (r *Reconciler) catalogChanged(change catalog.Change) {
	before, after, ok := catalog.Sides[sandbox.Record](change)
	if ok && (r.owns(before) || r.owns(after)) {
		r.recordChanged(cmp.Or(after.ID, before.ID))
	}
}

func (r *Reconciler) recordChanged(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w := r.workerLocked(id)
	w.review()
	w.wake()
}

// worker returns a sandbox's worker, and starts one if there is none.
func (r *Reconciler) worker(id string) *worker {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.workerLocked(id)
}

func (r *Reconciler) workerLocked(id string) *worker {
	if r.workers[id] == nil {
		r.workers[id] = r.newWorker(id)
		r.launchLocked(r.workers[id])
	}
	return r.workers[id]
}

func (r *Reconciler) launchLocked(w *worker) {
	if r.ctx.Err() == nil {
		r.running.Go(w.run)
	}
}
