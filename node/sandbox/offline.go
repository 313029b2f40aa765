package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/durable"
)

// Order is a change that a node without a quorum makes to one of its running sandboxes at once,
// and commits when it can. Until then it is an empty file of that name in the sandbox's directory.
type Order string

const (
	// OrderShutDown shuts the sandbox down.
	OrderShutDown Order = "order-shut-down"
	// OrderHalt stops its processors, and pauses it once there is a quorum.
	OrderHalt Order = "order-halt"
	// OrderCutNetwork denies it every host.
	OrderCutNetwork Order = "order-cut-network"
)

// commitOrdersEvery is how often a sandbox with orders looks for a quorum.
const commitOrdersEvery = time.Second

// GiveOrder returns once an order is on disk, and in force for requests and the network.
// It returns [catalog.ErrNoQuorum] for a sandbox that another node might run meanwhile.
func (m *Manager) GiveOrder(id string, order Order) error {
	sb, err := m.cfg.Catalog.Sandbox(id)
	if err != nil {
		return err
	}
	if !m.owns(sb) || sb.Status != warren.SandboxReady || sb.FailoverCheckpointSeconds > 0 {
		return catalog.ErrNoQuorum
	}
	m.mu.Lock()
	b := m.box(id)
	m.mu.Unlock()
	b.ordering.Lock()
	defer b.ordering.Unlock()
	if err := b.mark(string(order)); err != nil {
		return m.cfg.Capacity.Explain(err)
	}
	if err := durable.Sync(b.dir); err != nil {
		return err
	}
	b.setOrders(append(m.Orders(id), order))
	return nil
}

// Orders returns those of a sandbox that are yet to be committed.
func (m *Manager) Orders(id string) []Order {
	m.mu.Lock()
	defer m.mu.Unlock()
	if b := m.boxes[id]; b != nil {
		return slices.Clone(b.orders)
	}
	return nil
}

// CommitOrders commits a sandbox's orders, if it has any. Any later change must wait for that.
func (m *Manager) CommitOrders(ctx context.Context, id string) error {
	m.mu.Lock()
	b := m.boxes[id]
	m.mu.Unlock()
	if b == nil || len(m.Orders(id)) == 0 {
		return nil
	}
	b.ordering.Lock()
	defer b.ordering.Unlock()
	orders := m.Orders(id)
	_, err := m.cfg.Catalog.UpdateSandbox(ctx, id, func(sb *catalog.Sandbox) error {
		ApplyOrders(sb, orders)
		return nil
	})
	if err != nil {
		return err
	}
	// A record that needed no change was only read, and may be stale.
	if err := m.cfg.Catalog.Sync(ctx); err != nil {
		return err
	}
	for _, order := range orders {
		if err := os.RemoveAll(filepath.Join(b.dir, string(order))); err != nil {
			return err
		}
	}
	b.setOrders(nil)
	return nil
}

// ApplyOrders edits a record as committing the orders will.
func ApplyOrders(sb *catalog.Sandbox, orders []Order) {
	if slices.Contains(orders, OrderCutNetwork) {
		sb.CutNetwork()
	}
	if stops(orders) && sb.Status == warren.SandboxReady {
		rest(sb, warren.SandboxStopped, "it was stopped while its node had no quorum")
		sb.Pausing = !slices.Contains(orders, OrderShutDown)
	}
}

func stops(orders []Order) bool {
	return slices.Contains(orders, OrderShutDown) || slices.Contains(orders, OrderHalt)
}

func (b *box) setOrders(orders []Order) {
	slices.Sort(orders)
	var link Link
	b.locked(func() {
		b.orders, link = slices.Compact(orders), b.link
		b.nudge()
	})
	if link != nil {
		link.Cut(len(orders) > 0)
	}
}

// loadOrders finds those that an earlier run of the node left.
func (b *box) loadOrders() {
	for _, order := range []Order{OrderCutNetwork, OrderHalt, OrderShutDown} {
		if b.marked(string(order)) {
			b.orders = append(b.orders, order)
		}
	}
}

// obey carries out the sandbox's orders, and tries to commit them.
func (b *box) obey(sb catalog.Sandbox, orders []Order) (wait time.Duration, err error) {
	switch {
	case b.machine == nil:
	case b.hasEnded():
		return atOnce, b.putAway(sb)
	case slices.Contains(orders, OrderShutDown):
		b.machine.SetFinishing(true)
		b.thaw()
		return atOnce, b.shutDown(sb)
	case slices.Contains(orders, OrderHalt) && !b.frozen && b.stalled() == nil:
		return atOnce, b.halt()
	}
	if b.m.CommitOrders(b.m.ctx, b.id) != nil {
		return commitOrdersEvery, nil
	}
	return atOnce, nil
}

// halt puts the guest's writes on disk if it cooperates, and stops its processors either way.
func (b *box) halt() error {
	if err := b.mark(frozenMark); err != nil {
		return err
	}
	b.frozen = true
	ctx, cancel := context.WithTimeout(b.m.ctx, answerWait)
	defer cancel()
	if err := b.agent.FreezeForDisk(ctx, shutdownWait); err != nil {
		b.log.Warn("sync the disk of a sandbox that is being halted", "error", err)
	}
	b.note("halted until the node has a quorum")
	return b.machine.Pause(b.m.ctx)
}
