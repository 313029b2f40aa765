// Package sandbox keeps each of a node's sandboxes in the state that the catalog
// gives it. A request commits the state that it wants and returns. One goroutine
// for each sandbox then makes it so, and picks up after a restart in the same way.
//
// It is implementation, and no part of Warren's Go API.
package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/snapshot"
	"github.com/warren-sandbox/warren/node/template"
	"github.com/warren-sandbox/warren/node/vmm"
)

var (
	errClosing = warren.Errorf(warren.ErrUnavailable, "the node is shutting down")
	// ErrMoved means that another node owns the sandbox now.
	ErrMoved = warren.Errorf(warren.ErrUnavailable, "the sandbox has just moved to another node; try again")
	// ErrCutOff means that another node may be about to.
	ErrCutOff = warren.Errorf(warren.ErrUnavailable, "the sandbox can fail over, and its node has lost touch with the cluster, so it is cut off until that returns or it restarts elsewhere")
)

// Config is what sandboxes are made with.
type Config struct {
	// Dir holds a directory for each sandbox.
	Dir string
	// AsideDir takes the directories of sandboxes that the catalog doesn't know.
	AsideDir  string
	Catalog   *catalog.Catalog
	Snapshots *snapshot.Store
	Captures  *capture.Store
	Templates *template.Cache
	Booter    boot.Booter
	Capacity  *capacity.Ledger
	Egress    Egress
	Copies    Copies
	// Leased reports whether the node holds its lease.
	Leased func() bool
	// Current says that the catalog can't be older than the files, and Rewound that it has just been restored.
	Current, Rewound bool
}

// Manager owns a node's sandboxes.
type Manager struct {
	cfg     Config
	ctx     context.Context
	cancel  context.CancelCauseFunc
	owners  sync.WaitGroup
	unwatch func()
	// suspending is set by [Manager.Suspend].
	suspending atomic.Bool

	// mu guards boxes, and the shared fields of each.
	mu    sync.Mutex
	boxes map[string]*box
}

// Open adopts the machines that an earlier run left, and starts looking after every sandbox.
// The catalog must have had a quorum read, or a stale one could cost a sandbox its machine or its disk.
func Open(ctx context.Context, cfg Config) (*Manager, error) {
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(cfg.Dir)
	if err != nil {
		return nil, err
	}
	m := &Manager{cfg: cfg, unwatch: func() {}, boxes: map[string]*box{}}
	m.ctx, m.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	for _, entry := range entries {
		if entry.IsDir() && uuid.Validate(entry.Name()) == nil {
			m.boxes[entry.Name()] = m.newBox(entry.Name())
		}
	}
	for _, sb := range cfg.Catalog.SandboxesOn(cfg.Catalog.Node()) {
		m.boxes[sb.ID] = m.newBox(sb.ID)
	}
	for _, b := range m.boxes {
		if err := b.adopt(ctx); err != nil {
			m.Close()
			return nil, fmt.Errorf("adopt sandbox %s: %w", b.id, err)
		}
	}
	m.mu.Lock()
	for _, b := range m.boxes {
		m.owners.Go(b.own)
	}
	m.mu.Unlock()
	m.unwatch = cfg.Catalog.Watch(func(change catalog.Change) {
		if before, after, ok := catalog.Sides[catalog.Sandbox](change); ok && (m.owns(before) || m.owns(after)) {
			m.Changed(cmp.Or(after.ID, before.ID))
		}
	})
	m.Review()
	m.owners.Go(m.wakeSuspended)
	return m, nil
}

func (m *Manager) owns(sb catalog.Sandbox) bool { return sb.Node == m.cfg.Catalog.Node() }

// Review has every sandbox looked at again, for a change that is in none of their records.
func (m *Manager) Review() {
	for _, sb := range m.cfg.Catalog.SandboxesOn(m.cfg.Catalog.Node()) {
		m.Changed(sb.ID)
	}
}

// Probe returns at once, unless the manager is stuck.
func (m *Manager) Probe() {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, _ = m.cfg.Catalog.Sandbox("")
}

// Close leaves the machines that are up running, for the next start to adopt.
func (m *Manager) Close() {
	m.unwatch()
	m.mu.Lock()
	m.cancel(errClosing)
	m.mu.Unlock()
	m.owners.Wait()
	m.mu.Lock()
	boxes := slices.Collect(maps.Values(m.boxes))
	m.mu.Unlock()
	for _, b := range boxes {
		b.disconnect()
		if b.machine != nil {
			b.machine.Release()
		}
	}
}

// Changed tells the manager that a sandbox's record was made or edited.
func (m *Manager) Changed(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	b := m.box(id)
	b.review()
	b.nudge()
}

func (b *box) nudge() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// box returns a sandbox's box, and makes one with its owner if there is none.
func (m *Manager) box(id string) *box {
	if m.boxes[id] == nil {
		m.boxes[id] = m.newBox(id)
		if m.ctx.Err() == nil {
			m.owners.Go(m.boxes[id].own)
		}
	}
	return m.boxes[id]
}

// Wait returns a sandbox once it is in the state that was last asked for. If that
// is failed the error says why, and if it is deleted it is [warren.ErrNotFound].
func (m *Manager) Wait(ctx context.Context, id string) (catalog.Sandbox, error) {
	return m.await(ctx, id, func(*box) {})
}

// await calls then, under the lock, if the sandbox settles as ready.
func (m *Manager) await(ctx context.Context, id string, then func(*box)) (catalog.Sandbox, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for {
		sb, err := m.cfg.Catalog.Sandbox(id)
		if err != nil {
			return sb, err
		} else if !m.owns(sb) {
			return sb, ErrMoved
		}
		b := m.box(id)
		stall := b.stalled()
		switch {
		case m.ctx.Err() != nil:
			return sb, errClosing
		case sb.Leaving:
		case sb.Status == warren.SandboxProvisioning && m.suspending.Load() && b.machine == nil && !b.busy:
			return sb, errClosing
		case sb.Status == warren.SandboxReady && stall != nil:
			return sb, stall
		case sb.Status == warren.SandboxReady && b.serving(sb):
			then(b)
			return sb, nil
		case sb.Status == warren.SandboxStopped && b.machine == nil && !b.busy:
			return sb, nil
		case sb.Status == warren.SandboxFailed:
			return sb, cmp.Or(b.failure, warren.Errorf(warren.ErrBootFailed, "%s", sb.StatusMessage))
		}
		stepped := b.stepped
		m.mu.Unlock()
		select {
		case <-stepped:
		case <-m.ctx.Done():
		case <-ctx.Done():
		}
		m.mu.Lock()
		if ctx.Err() != nil {
			return sb, context.Cause(ctx)
		}
	}
}

// Use wakes a sandbox, and keeps it from going idle until release.
func (m *Manager) Use(ctx context.Context, id string) (agent *client.Client, release func(), err error) {
	// Later tries are for a sandbox that went idle, or was stopped, meanwhile.
	for range 3 {
		if err := m.wakeForUse(ctx, id); err != nil {
			return nil, nil, err
		}
		_, err := m.await(ctx, id, func(b *box) {
			b.users++
			agent, release = b.agent, func() {
				m.mu.Lock()
				defer m.mu.Unlock()
				b.users--
				b.lastUsed = time.Now()
			}
		})
		if err != nil || agent != nil {
			return agent, release, err
		}
	}
	return nil, nil, warren.Errorf(warren.ErrUnavailable, "the sandbox was stopped each time that it was woken")
}

func (m *Manager) wakeForUse(ctx context.Context, id string) error {
	sb, err := m.cfg.Catalog.Sandbox(id)
	switch {
	case err != nil:
		return err
	case sb.FailoverCheckpointSeconds > 0 && !m.cfg.Leased():
		return ErrCutOff
	case sb.Status == warren.SandboxReady && !stops(m.Orders(id)):
		return nil
	}
	return m.request(ctx, id, func(sb *catalog.Sandbox) error {
		// A request that was meant for the old machine must not land on a blank one.
		if !sb.Persistent && sb.Resting() && sb.Cause == catalog.CauseMachineEnded {
			return warren.Errorf(warren.ErrConflict, "sandbox %q has persistent set to false, and lost its files with its machine; start it to get a blank one (%s)", sb.Name, sb.StatusMessage)
		}
		return m.start(sb, false)
	})
}

// Console returns what a sandbox's machines have printed from offset on, and the next offset.
func (m *Manager) Console(id string, offset int64) ([]byte, int64, error) {
	return consoleIn(filepath.Join(m.cfg.Dir, id)).Read(offset)
}

func consoleIn(dir string) vmm.Console { return vmm.Console(filepath.Join(dir, "console.log")) }
