package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"path/filepath"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/internal/phase"
	"github.com/warren-sandbox/warren/internal/turn"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
)

// The waits that a step can ask for before the next.
const (
	atOnce     time.Duration = 0
	afterFault               = 5 * time.Second
	untilWoken time.Duration = math.MaxInt64
)

// box is one sandbox on this node.
type box struct {
	m    *Manager
	id   string
	dir  string
	log  *slog.Logger
	wake chan struct{}
	// home has its machines' directories and its console. It is dir, except in a restore's trial.
	home string
	// ordering is held while an [Order] is given or committed.
	ordering turn.Lock
	// counters are the machine's, from the last look for work.
	counters vmm.Counters
	// frozen says that the machine may be paused, or its guest frozen.
	frozen bool
	// stray says that its files may be newer than the catalog, which has no place for them.
	stray bool
	// copyAfter is when a copy that failed may be tried again.
	copyAfter time.Time
	// phases are those of a start, until it is committed.
	phases *phase.Timer

	// The manager's lock guards the rest. Only the owner writes the first group,
	// so it reads that without the lock.
	machine machine.Machine
	agent   *client.Client
	// link serves the machine's connections.
	link Link
	// epoch is the one that the machine was started for.
	epoch uint64
	// busy is set during a step, and stepped is closed at the end of each.
	busy    bool
	stepped chan struct{}
	// unnamed keeps users out until the guest has been given its identity.
	unnamed bool
	// warming keeps them out until its blueprint's program is ready after a boot.
	warming bool
	// retiring keeps new users out while an idle pause is committed.
	retiring bool
	// failure is why the last start or pause failed, and uncopied why the last copy did.
	failure, uncopied error
	// jobs wait for the owner to find the sandbox settled. gone is closed if it never will.
	jobs []func(catalog.Sandbox)
	gone chan struct{}
	// restores don't wait for that, since they are also the way out for a sandbox that is stuck.
	restores []func(catalog.Sandbox)
	// orders are yet to be committed.
	orders []Order
	// review cancels the step's work if the record no longer calls for it.
	review func()

	users    int
	lastUsed time.Time
}

func (m *Manager) newBox(id string) *box {
	dir := filepath.Join(m.cfg.Dir, id)
	return &box{
		m: m, id: id, dir: dir, home: dir, log: m.cfg.Booter.Log.With("sandbox", id),
		wake: make(chan struct{}, 1), stepped: make(chan struct{}), gone: make(chan struct{}), review: func() {},
	}
}

func (b *box) locked(f func()) {
	b.m.mu.Lock()
	defer b.m.mu.Unlock()
	f()
}

// ended is nil, and so never ready, while there is no machine.
func (b *box) ended() <-chan struct{} {
	if b.machine == nil {
		return nil
	}
	return b.machine.Done()
}

func (b *box) hasEnded() bool {
	select {
	case <-b.ended():
		return true
	default:
		return false
	}
}

func (b *box) serving(sb catalog.Sandbox) bool {
	closed := b.retiring || b.unnamed || b.warming || stops(b.orders)
	return b.machine != nil && b.epoch == sb.Epoch && !closed && !b.hasEnded()
}

// own takes steps until the sandbox is gone or the node closes.
func (b *box) own() {
	defer close(b.gone)
	for b.m.ctx.Err() == nil {
		b.locked(func() { b.busy = true })
		wait, err := b.step()
		gone := errors.Is(err, errGone)
		b.locked(func() {
			// Between two steps that follow at once, nothing has settled.
			b.busy = wait == atOnce && err == nil
			close(b.stepped)
			b.stepped = make(chan struct{})
			if sb, _ := b.m.cfg.Catalog.Sandbox(b.id); gone && b.m.owns(sb) {
				// It has just come back.
				gone, err = false, nil
			} else if gone {
				delete(b.m.boxes, b.id)
			}
		})
		if gone {
			return
		}
		ended := b.ended()
		if err != nil && b.m.ctx.Err() == nil {
			b.log.Error("look after the sandbox", "error", err)
			wait, ended = afterFault, nil
		}
		timer := time.NewTimer(wait)
		select {
		case <-timer.C:
		case <-ended:
		case <-b.wake:
		case <-b.m.ctx.Done():
		}
		timer.Stop()
	}
}

var errGone = errors.New("the sandbox is gone")

// step makes one move from what is there towards what the record says.
func (b *box) step() (wait time.Duration, err error) {
	sb, err := b.m.cfg.Catalog.Sandbox(b.id)
	running, orders := b.machine != nil, b.m.Orders(b.id)
	if !running && !sb.Leaving && (sb.Status != warren.SandboxProvisioning || !b.m.owns(sb)) {
		// A create holds room for a machine from before its commit, and a move from before its hand-over.
		b.m.cfg.Capacity.Release(b.id)
	}
	if running {
		b.machine.SetFinishing(b.finishing(sb))
	}
	switch {
	case err != nil || !b.m.owns(sb):
		return atOnce, b.disown()
	case sb.Status == warren.SandboxDeleting:
		return atOnce, b.remove()
	case len(orders) > 0:
		return b.obey(sb, orders)
	case b.runNext(&b.restores, sb):
		return atOnce, nil
	case running && sb.Arriving:
		// It ran elsewhere, or went back to a checkpoint, since this machine started.
		return atOnce, b.destroy()
	case sb.Arriving:
		return atOnce, b.arrive(sb)
	case running && b.hasEnded():
		return atOnce, b.bury(sb)
	case running && b.epoch != sb.Epoch && sb.Replicas == 0:
		// A restore has replaced all that the machine holds.
		return atOnce, b.destroy()
	case running && b.isSaved(sb):
		return atOnce, b.putAway(sb)
	case running && (b.stalled() != nil || sb.Stalled()):
		return b.tendStall(sb)
	case running && b.frozen:
		return atOnce, b.recover(sb)
	case running && sb.Pausing && resting(sb.Status):
		return atOnce, b.pause(sb)
	case running && (resting(sb.Status) || b.epoch != sb.Epoch):
		return atOnce, b.shutDown(sb)
	case running && sb.Status == warren.SandboxProvisioning:
		return atOnce, b.announce(sb)
	case running && b.warming:
		return atOnce, b.awaitStartCommand(sb)
	case !running && b.hasLostItsDisk(sb):
		return atOnce, b.commit(sb, func(sb *catalog.Sandbox) {
			if checkpoint, safe := b.m.cfg.Catalog.Checkpoint(*sb); safe {
				sb.FailOver(sb.Node, checkpoint)
			}
		})
	case sb.Pausing:
		return atOnce, b.commit(sb, func(sb *catalog.Sandbox) {
			why := "its machine ended before it could be paused"
			if sb.Persistent {
				why += ", so only its disk is kept"
			}
			sb.Pausing, sb.Leaving = false, false
			if resting(sb.Status) {
				// The host may have been down for longer than the sandbox is kept after a stop.
				b.m.restAfterEnd(sb, sb.Status, why)
			} else if !sb.Persistent {
				// A request has called the pause off, and must not land on a blank machine.
				b.m.restAfterEnd(sb, warren.SandboxStopped, why)
			}
		})
	case sb.Status == warren.SandboxProvisioning && sb.Whole() && !b.marked(vmm.DiskFile):
		return atOnce, b.commit(sb, func(sb *catalog.Sandbox) { sb.Arriving = true })
	case sb.Status == warren.SandboxProvisioning && sb.Whole() && sb.Saved == "":
		return atOnce, b.commit(sb, (*catalog.Sandbox).Outrun)
	case sb.Status == warren.SandboxProvisioning && b.m.suspending.Load():
		return untilWoken, nil
	case sb.Status == warren.SandboxProvisioning:
		return atOnce, b.start(sb)
	case !running && sb.Status == warren.SandboxReady:
		return atOnce, b.commit(sb, func(sb *catalog.Sandbox) {
			b.m.restAfterEnd(sb, warren.SandboxStopped, "its machine ended while the node was down")
		})
	case !running && sb.Saved == "" && b.marked(savedDir):
		return atOnce, b.dropMemory(sb)
	case b.runNext(&b.jobs, sb):
		return atOnce, nil
	}
	due := b.untilCopy(sb)
	switch {
	case due <= 0:
		return atOnce, b.makeCopy(sb)
	case running:
		wait, err = b.pauseIfIdle(sb)
	default:
		wait, err = b.deleteIfOverdue(sb)
	}
	return min(wait, due), err
}

// runNext runs the first job in a queue, and reports whether there was one.
func (b *box) runNext(queue *[]func(catalog.Sandbox), sb catalog.Sandbox) bool {
	var job func(catalog.Sandbox)
	b.locked(func() {
		if len(*queue) > 0 {
			job, *queue = (*queue)[0], (*queue)[1:]
		}
	})
	if job != nil {
		job(sb)
	}
	return job != nil
}

func markReady(sb *catalog.Sandbox) {
	sb.StatusMessage = strings.TrimPrefix(sb.StatusMessage, catalog.SuspendedMessage)
	sb.Status, sb.Pausing, sb.Restoring = warren.SandboxReady, false, false
	sb.Outrun()
	if setSaved(sb, ""); sb.Persistent {
		sb.Replicas = 1
	}
}

func setSaved(sb *catalog.Sandbox, digest string) { sb.Saved, sb.Paused = digest, digest != "" }

// commit edits the record, unless a request has moved it on from where it was seen.
func (b *box) commit(seen catalog.Sandbox, edit func(*catalog.Sandbox)) error {
	_, err := b.m.cfg.Catalog.UpdateSandbox(catalog.Patient(b.m.ctx), b.id, func(sb *catalog.Sandbox) error {
		if unmoved(seen)(*sb) {
			edit(sb)
		}
		return nil
	})
	return err
}

func unmoved(seen catalog.Sandbox) func(catalog.Sandbox) bool {
	return func(sb catalog.Sandbox) bool { return sb.Status == seen.Status && sb.Epoch == seen.Epoch }
}

// while returns a context that lasts for as long as the record is wanted.
func (b *box) while(wanted func(catalog.Sandbox) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(b.m.ctx)
	b.locked(func() {
		b.review = func() {
			if sb, err := b.m.cfg.Catalog.Sandbox(b.id); err != nil || !wanted(sb) {
				cancel()
			}
		}
		b.review()
	})
	return ctx, cancel
}
