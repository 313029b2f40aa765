// Package migrate moves sandboxes between nodes that both answer.
//
// A sandbox at rest moves in one commit, once the target has its files. A running one is a
// migration, which its record holds from [sandbox.BeginMigration] until [sandbox.HandOver] or
// [sandbox.AbortMigration]. The migration's owner is the [Migrator] of the node that it leaves,
// which aborts any that it finds with nobody at work on it, as after a restart.
//
// It is implementation, and no part of Warren's Go API.
package migrate

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/internal/fault"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/node/snapshot"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	// retryEvery is the time between two rounds of a drain, or two tries to abort a migration.
	retryEvery = 2 * time.Second
	// moveTries bounds the nodes that one move asks.
	moveTries = 3
)

// Config is what a [Migrator] works with.
type Config struct {
	Cluster   *cluster.Cluster
	Sandboxes *reconcile.Reconciler
	Snapshots *snapshot.Store
	Replicas  reconcile.Replicas
	Capacity  *capacity.Ledger
	// Admits says whether the node would take one more running sandbox now.
	Admits func(warren.Shape) error
	Faults fault.Hook
}

// Migrator moves sandboxes from its node and receives those of others. It is safe for concurrent use.
type Migrator struct {
	cfg     Config
	catalog *catalog.Catalog
	ctx     context.Context
	cancel  context.CancelFunc
	woken   chan struct{}
	// moving has the ids of the sandboxes that somebody is moving from here.
	moving sync.Map

	// mu keeps a goroutine from being added to running once the migrator is closed.
	mu      sync.Mutex
	running sync.WaitGroup
}

// Start returns a migrator that answers other nodes, and drains its own when that is asked.
func Start(ctx context.Context, cfg Config) *Migrator {
	m := &Migrator{cfg: cfg, catalog: cfg.Cluster.Catalog, woken: make(chan struct{}, 1)}
	m.ctx, m.cancel = context.WithCancel(context.WithoutCancel(ctx))
	cfg.Cluster.Handle(callReceive, peer.Handler(m.receive))
	m.running.Go(m.run)
	return m
}

// Close ends the migrator's own work. The node's next start aborts a migration that is left.
func (m *Migrator) Close() {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.running.Wait()
}

// Wake has the migrator look again at whether its node is being drained.
func (m *Migrator) Wake() {
	select {
	case m.woken <- struct{}{}:
	default:
	}
}

func (m *Migrator) run() {
	var drain *drain
	for m.ctx.Err() == nil {
		var retry <-chan time.Time
		if err := m.abortAbandoned(); err != nil {
			retry = time.After(retryEvery)
		}
		if m.catalog.Member(m.catalog.Self()).Draining {
			if drain == nil {
				drain = newDrain(m)
			}
			drain.round(m.ctx)
			retry = time.After(retryEvery)
		} else {
			drain = nil
		}
		select {
		case <-m.woken:
		case <-retry:
		case <-m.ctx.Done():
		}
	}
}

// abortAbandoned aborts the migrations from this node that nobody is at work on.
func (m *Migrator) abortAbandoned() (lastErr error) {
	for _, sb := range m.catalog.SandboxesOn(m.catalog.Self()) {
		if !sb.Migrating() {
			continue
		}
		if _, busy := m.moving.LoadOrStore(sb.ID, true); busy {
			continue
		}
		if err := m.abort(m.ctx, sb.ID); err != nil {
			lastErr = err
		}
		m.moving.Delete(sb.ID)
	}
	return lastErr
}

func (m *Migrator) abort(ctx context.Context, id string) error {
	_, err := m.cfg.Sandboxes.RequestEvent(ctx, id, sandbox.AbortMigration{})
	return err
}

// Move hands a sandbox of this node's to another, or with "" to the best. One that runs is paused
// on the way, and if the move fails it runs on here.
func (m *Migrator) Move(ctx context.Context, id, to string) error {
	_, err := m.move(ctx, id, to)
	return err
}

// move also reports whether it got as far as to pause the sandbox.
func (m *Migrator) move(ctx context.Context, id, to string) (disturbed bool, err error) {
	if _, busy := m.moving.LoadOrStore(id, true); busy {
		return false, warren.Errorf(warren.ErrConflict, "the sandbox is already being moved")
	}
	var abortErr error
	defer func() {
		m.moving.Delete(id)
		if abortErr != nil {
			m.Wake()
		}
	}()
	sb, err := m.settled(ctx, id)
	if err != nil {
		return false, err
	}
	// The image goes first, so that a sandbox is paused only for what is its own.
	target, err := m.offer(ctx, sb, to)
	if err != nil {
		return false, err
	}
	err = m.migrate(ctx, id, target, to == "")
	if err != nil {
		abortErr = m.abort(context.WithoutCancel(ctx), id)
	}
	return true, err
}

// settled returns a sandbox once it is not starting.
func (m *Migrator) settled(ctx context.Context, id string) (sandbox.Record, error) {
	sb, err := m.catalog.Sandbox(id)
	if !sb.Provisioning() {
		return sb, err
	}
	sb, err = m.cfg.Sandboxes.Wait(ctx, id)
	if sb.Phase == sandbox.Failed {
		return sb, nil
	}
	return sb, err
}

// migrate brings a sandbox to rest, and hands it to target once that has its files. With anyNode another may stand in.
func (m *Migrator) migrate(ctx context.Context, id, target string, anyNode bool) error {
	if _, err := m.cfg.Sandboxes.RequestEvent(ctx, id, sandbox.BeginMigration{To: target}); err != nil {
		return err
	}
	sb, err := m.cfg.Sandboxes.AwaitPortable(ctx, id)
	if err != nil {
		return err
	}
	if err := m.cfg.Faults.Check("left"); err != nil {
		return err
	}
	_, err = m.offer(ctx, sb, target)
	if err != nil && anyNode {
		target, err = m.offer(ctx, sb, "")
	}
	if err != nil {
		return err
	}
	_, err = m.catalog.HandOver(ctx, id, sandbox.HandOver{To: target, Epoch: sb.Epoch})
	return err
}

// offer returns the first node to have got what it needs to take a sandbox.
func (m *Migrator) offer(ctx context.Context, sb sandbox.Record, to string) (string, error) {
	want := placement.WantOf(m.catalog, sb)
	want.Node = to
	want.Not = m.catalog.Self()
	if !sb.InSync() && (!want.Resting || sb.HasProcesses()) {
		want.Needs = m.cfg.Sandboxes.MemoryNeeds(sb.ID)
	}
	nodes, done, err := m.cfg.Cluster.Place(want)
	if err != nil {
		return "", err
	}
	defer done()
	for _, node := range nodes[:min(len(nodes), moveTries)] {
		err = m.offerTo(ctx, sb, node)
		if err == nil {
			return node, nil
		}
		err = fmt.Errorf("node %s can't take it: %w", node, err)
	}
	return "", err
}

func (m *Migrator) offerTo(ctx context.Context, sb sandbox.Record, node string) error {
	if sb.Migrating() {
		// A node holds room for a sandbox only while the record names it as the target.
		_, err := m.cfg.Sandboxes.Request(ctx, sb.ID, func(now sandbox.Record) (sandbox.Event, error) {
			if !now.Migrating() {
				return nil, nil
			}
			return sandbox.BeginMigration{To: node}, nil
		})
		if err != nil {
			return err
		}
	}
	_, err := peer.Call[struct{}](ctx, m.cfg.Cluster.Calls, node, callReceive, sb.ID)
	return err
}
