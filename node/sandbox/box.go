package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/internal/durable"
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
	// unanswered counts the idle checks in a row that the guest has ignored.
	unanswered int

	// The manager's lock guards the rest. Only the owner writes the first group,
	// so it reads that without the lock.
	machine *vmm.Machine
	agent   *client.Client
	// epoch is the one that the machine was started for.
	epoch uint64
	// busy is set during a step, and stepped is closed at the end of each.
	busy    bool
	stepped chan struct{}
	// retiring keeps new users out while an idle stop is committed.
	retiring bool
	failure  error
	// review cancels the step's work if the record no longer calls for it.
	review func()

	users    int
	lastUsed time.Time
}

func (m *Manager) newBox(id string) *box {
	return &box{
		m: m, id: id, dir: filepath.Join(m.cfg.Dir, id), log: m.cfg.Booter.Log.With("sandbox", id),
		wake: make(chan struct{}, 1), stepped: make(chan struct{}), review: func() {},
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
	return b.machine != nil && b.epoch == sb.Epoch && !b.retiring && !b.hasEnded()
}

// own takes steps until the sandbox is gone or the node closes.
func (b *box) own() {
	for b.m.ctx.Err() == nil {
		b.locked(func() { b.busy = true })
		wait, err := b.step()
		gone := errors.Is(err, errGone)
		b.locked(func() {
			// Between two steps that follow at once, nothing has settled.
			b.busy = wait == atOnce && err == nil
			close(b.stepped)
			b.stepped = make(chan struct{})
			if gone {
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
	running := b.machine != nil
	switch {
	case err != nil:
		return atOnce, b.setAside()
	case sb.Status == warren.SandboxDeleting:
		return atOnce, b.remove()
	case running && b.hasEnded():
		return atOnce, b.bury(sb)
	case running && (resting(sb.Status) || b.epoch != sb.Epoch):
		return atOnce, b.shutDown(sb)
	case running && sb.Status == warren.SandboxProvisioning:
		return atOnce, b.commit(sb, func(sb *catalog.Sandbox) {
			sb.Status = warren.SandboxReady
			if sb.Persistent {
				sb.Replicas = 1
			}
		})
	case running:
		return b.stopIfIdle(sb)
	case sb.Status == warren.SandboxProvisioning:
		return atOnce, b.start(sb)
	case sb.Status == warren.SandboxReady:
		return atOnce, b.commit(sb, func(sb *catalog.Sandbox) {
			rest(sb, warren.SandboxStopped, "its machine ended while the node was down")
		})
	}
	return b.deleteIfOverdue(sb)
}

// commit edits the record, unless a request has moved it on from where it was seen.
func (b *box) commit(seen catalog.Sandbox, edit func(*catalog.Sandbox)) error {
	_, err := b.m.cfg.Catalog.UpdateSandbox(b.m.ctx, b.id, func(sb *catalog.Sandbox) error {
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

func (b *box) remove() error {
	if err := b.destroy(); err != nil {
		return err
	}
	// The files go first, which makes room for the commit on a full disk.
	if err := errors.Join(os.RemoveAll(b.dir), durable.Sync(b.m.cfg.Dir)); err != nil {
		return err
	}
	if err := b.m.cfg.Catalog.DeleteSandbox(b.m.ctx, b.id); err != nil {
		return err
	}
	b.log.Info("deleted the sandbox")
	return errGone
}

// setAside keeps the files of a sandbox that has no record. A delete removes
// the files first, so the catalog must be older than they are.
func (b *box) setAside() error {
	if _, err := os.Stat(b.dir); errors.Is(err, fs.ErrNotExist) {
		return errGone
	}
	if b.machine != nil {
		ctx, cancel := context.WithTimeout(b.m.ctx, shutdownWait)
		defer cancel()
		if err := b.agent.Shutdown(ctx); b.m.ctx.Err() != nil {
			return err
		}
	}
	if err := errors.Join(b.destroy(), os.MkdirAll(b.m.cfg.AsideDir, 0o700)); err != nil {
		return err
	}
	aside := filepath.Join(b.m.cfg.AsideDir, b.id)
	if _, err := os.Stat(aside); err == nil {
		aside += time.Now().UTC().Format("-20060102T150405")
	}
	if err := os.Rename(b.dir, aside); err != nil {
		return err
	}
	b.log.Warn("the catalog doesn't know this sandbox, so its files were set aside; remove them if they aren't wanted", "dir", aside)
	return errGone
}
