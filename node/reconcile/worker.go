package reconcile

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/phase"
	"github.com/warren-sandbox/warren/internal/turn"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

// The waits that a step can ask for before the next.
const (
	atOnce     time.Duration = 0
	afterFault               = 5 * time.Second
	untilWoken time.Duration = math.MaxInt64
)

// errGone is how a step says that the sandbox is no longer on this node.
var errGone = errors.New("the sandbox is gone")

// job is a request that the worker runs between two steps, with the record of that moment.
type job func(sandbox.Record)

// worker looks after one sandbox on this node. Only its goroutine acts on the sandbox's machine and files.
type worker struct {
	parent *Reconciler
	cfg    *Config
	id     string
	dir    string
	// home has its machines' directories and its console. It is dir, except in a restore's trial.
	home  string
	log   *slog.Logger
	woken chan struct{}
	// ordering is held while an order is given or committed.
	ordering turn.Lock
	// saving is set while its machine is captured for a pause.
	saving atomic.Bool

	// These belong to the worker's goroutine.

	// counters are the machine's, from the last look for work.
	counters vmm.Counters
	// frozen says that the machine may be paused, or its guest frozen.
	frozen bool
	// refusedSince is when its hypervisor began to refuse to run it, or zero.
	refusedSince time.Time
	// orphaned says that its files may be newer than the catalog, which has no place for them.
	orphaned bool
	// replicateAfter is when a replica that failed may be tried again.
	replicateAfter time.Time
	// reportedStall is the stall that was last committed.
	reportedStall string
	// phases are those of a start, until it is committed.
	phases *phase.Timer
	// readVersions are those that a boot was given, until its start is committed.
	readVersions *[warren.MaxVolumes]string
	// savedGenerations are those of the machine's volumes at their last saves. Zero stands for none.
	savedGenerations wire.Generations
	// savesBegan has when the last of those began.
	savesBegan [warren.MaxVolumes]time.Time
	// mountsRequired says that the machine is to end if a mount fails.
	mountsRequired bool

	// The reconciler's lock guards the rest. The worker's goroutine reads what only it writes without the lock.

	machine machine.Machine
	agent   *client.Client
	// session serves the machine's connections.
	session Session
	// epoch is the one that the machine was started for.
	epoch uint64
	// busy is set during a step, and stepped is closed at the end of each.
	busy    bool
	stepped chan struct{}
	// needsIdentity keeps users out until a resumed guest has been given its names and entropy.
	needsIdentity bool
	// warming keeps them out until its blueprint's program is ready after a boot.
	warming bool
	// mounting keeps them out until it has its buckets and repositories.
	mounting bool
	// goingIdle keeps new users out while an idle pause is committed.
	goingIdle bool
	// failure is why the last start or pause failed, and replicaFailure why the last replica did.
	failure, replicaFailure error
	// captures and restores are the requests that wait for the worker. gone is closed if it will never run them.
	captures, restores []job
	gone               chan struct{}
	orders             sandbox.Orders
	// review cancels the step's work if the record no longer calls for it.
	review func()
	// users counts the requests that are inside the sandbox.
	users    int
	lastUsed time.Time
}

func (r *Reconciler) newWorker(id string) *worker {
	dir := filepath.Join(r.cfg.Dir, id)
	return &worker{
		parent:  r,
		cfg:     &r.cfg,
		id:      id,
		dir:     dir,
		home:    dir,
		log:     r.cfg.Booter.Log.With("sandbox", id),
		woken:   make(chan struct{}, 1),
		stepped: make(chan struct{}),
		gone:    make(chan struct{}),
		review:  func() {},
	}
}

func (w *worker) locked(f func()) {
	w.parent.mu.Lock()
	defer w.parent.mu.Unlock()
	f()
}

// wake has the worker take a step soon.
func (w *worker) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// run takes steps until the sandbox is gone or the node closes.
func (w *worker) run() {
	defer close(w.gone)
	ctx := w.parent.ctx
	for ctx.Err() == nil {
		w.locked(func() { w.busy = true })
		wait, err := w.reconcile()
		if errors.Is(err, errGone) {
			if w.retire() {
				return
			}
			continue
		}
		// Between two steps that follow at once, nothing has settled.
		w.locked(func() { w.endStep(wait == atOnce && err == nil) })

		ended := w.ended()
		if err != nil && ctx.Err() == nil {
			w.log.Error("look after the sandbox", "error", err)
			wait = afterFault
			ended = nil
		}
		timer := time.NewTimer(wait)
		select {
		case <-timer.C:
		case <-ended:
		case <-w.woken:
		case <-ctx.Done():
		}
		timer.Stop()
	}
}

// endStep tells those who wait for the sandbox to look again. The caller holds the lock.
func (w *worker) endStep(stillBusy bool) {
	w.busy = stillBusy
	close(w.stepped)
	w.stepped = make(chan struct{})
}

// retire removes the worker of a sandbox that is gone. It reports false if the sandbox has just come back.
func (w *worker) retire() bool {
	r := w.parent
	r.mu.Lock()
	defer r.mu.Unlock()
	back := r.owns(w.cfg.Catalog.PeekSandbox(w.id))
	w.endStep(back)
	if !back {
		delete(r.workers, w.id)
	}
	return !back
}

// runJob runs the first job in a queue.
func (w *worker) runJob(queue *[]job, sb sandbox.Record) {
	var next job
	w.locked(func() {
		next = (*queue)[0]
		*queue = (*queue)[1:]
	})
	next(sb)
}

// report commits an event, unless a request has moved the sandbox on since it was seen. It waits out a lack of quorum.
func (w *worker) report(seen sandbox.Record, event sandbox.Event) error {
	return w.reportWithin(catalog.WaitForOutcome(w.parent.ctx), seen, event)
}

func (w *worker) reportWithin(ctx context.Context, seen sandbox.Record, event sandbox.Event) error {
	_, err := w.cfg.Catalog.ChangeSandbox(ctx, w.id, func(now sandbox.Record) (sandbox.Event, error) {
		if now.Overtaken(seen.Lifecycle) {
			return nil, nil
		}
		return event, nil
	})
	return err
}

// while returns a context that lasts for as long as the record is one that the step's work is wanted for.
func (w *worker) while(wanted func(sandbox.Record) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(w.parent.ctx)
	w.locked(func() {
		w.review = func() {
			if sb := w.cfg.Catalog.PeekSandbox(w.id); !sb.Exists() || !wanted(sb) {
				cancel()
			}
		}
		w.review()
	})
	return ctx, cancel
}

// untilOvertaken is [worker.while] for work that any request to start, stop or delete the sandbox ends.
func (w *worker) untilOvertaken(seen sandbox.Record) (context.Context, context.CancelFunc) {
	return w.while(func(now sandbox.Record) bool { return !now.Overtaken(seen.Lifecycle) })
}
