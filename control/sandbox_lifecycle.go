package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/sandbox"
)

// settleWait is how long a stop or a delete waits for the machine to be gone
// before it leaves that to the background. The Python SDK gives up after 10 s.
const settleWait = 7 * time.Second

// Lifecycle starts, stops, pauses, moves, restores and deletes sandboxes.
// All but a delete must be asked of the sandbox's owner: see [Owners.Reach].
type Lifecycle struct {
	catalog *catalog.Catalog
	node    lifecycleNode
	egress  egressRules

	snapshotFinder *snapshotFinder
	orders         *orders
	sandboxFinder  *sandboxFinder
	views          *sandboxViews
	owners         *Owners
	sandboxes      *Sandboxes
}

// lifecycleNode is what [Lifecycle] needs of this node.
type lifecycleNode interface {
	Fits(warren.Shape) error
	Move(ctx context.Context, id, to string) error
	Start(ctx context.Context, id string, start sandbox.Start) error
	Stop(ctx context.Context, id string, dropMemory bool) error
	Pause(ctx context.Context, id string) error
	Restore(ctx context.Context, id string, plan reconcile.RestorePlan) error
	Delete(ctx context.Context, id string) error
	WriteBack(ctx context.Context, id string, closeAll bool) error
	Stopped(ctx context.Context, id string, epoch uint64) (sandbox.Record, error)
	Check(ctx context.Context, snapshot catalog.Snapshot, memory bool) error
	PrepareFor(ctx context.Context, user string, snapshot catalog.Snapshot, shape warren.Shape) error
}

// Start returns a sandbox that is ready or on its way there. With
// dropMemory, a paused one boots from its disk.
func (l *Lifecycle) Start(ctx context.Context, caller Caller, ref string, dropMemory bool) (warren.Sandbox, error) {
	find := l.sandboxFinder.findUsable
	if dropMemory {
		find = l.sandboxFinder.findOwn
	}
	sb, err := find(caller, ref)
	if err == nil {
		err = l.node.Start(ctx, sb.ID, sandbox.Start{DropMemory: dropMemory})
	}
	if err != nil {
		return warren.Sandbox{}, err
	}
	return l.sandboxes.Get(caller, sb.ID)
}

// Stop shuts a sandbox down and keeps its disk, or pauses it if that is its
// setting and dropMemory isn't set. A pause that fails within settleWait is an error.
func (l *Lifecycle) Stop(ctx context.Context, caller Caller, ref string, dropMemory bool) error {
	before, err := l.sandboxFinder.findStoppable(caller, ref, "sandbox.stop_requested")
	if err != nil {
		return err
	}
	if l.orders.lacksQuorum(ctx) {
		order := sandbox.OrderShutDown
		if before.PreserveMemoryOnStop && !dropMemory {
			order = sandbox.OrderHalt
		}
		return l.orders.give(caller, before, order)
	}
	if err := l.node.Stop(ctx, before.ID, dropMemory); err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, settleWait)
	defer cancel()
	now, err := l.node.Stopped(brief, before.ID, before.Epoch)
	if now.Ready() && !errors.Is(err, reconcile.ErrWoken) && brief.Err() == nil {
		return err
	}
	return nil
}

// Pause returns once a sandbox's memory and disk are safe, and its machine has ended.
func (l *Lifecycle) Pause(ctx context.Context, caller Caller, ref string) error {
	before, err := l.sandboxFinder.findStoppable(caller, ref, "sandbox.pause_requested")
	if err != nil {
		return err
	}
	if l.orders.lacksQuorum(ctx) {
		return catalog.ErrNoQuorum
	}
	if err := l.node.Pause(ctx, before.ID); err != nil {
		return err
	}
	now, err := l.node.Stopped(ctx, before.ID, before.Epoch)
	if err == nil && now.Epoch == before.Epoch && !now.Paused() {
		status := sandbox.Status(now, sandbox.OwnerAnswers)
		err = warren.Errorf(warren.ErrConflict,
			"sandbox %q is %s, and not paused: %s", now.Name, status, cmp.Or(now.Message, "another request shut it down"))
	}
	return err
}

// Move hands one of this node's sandboxes to another node, or with "" to the best, and returns it once it has settled there.
func (l *Lifecycle) Move(ctx context.Context, caller Caller, ref, node string) (warren.Sandbox, error) {
	find := l.sandboxFinder.findOwn
	if caller.admin() {
		find = l.sandboxFinder.find
	}
	sb, err := find(caller, ref)
	if err != nil {
		return warren.Sandbox{}, err
	}
	if sb.Node == node {
		return l.views.seenBy(caller, sb), nil
	}
	if err := l.node.Move(ctx, sb.ID, node); err != nil {
		return warren.Sandbox{}, err
	}
	moved, err := l.owners.wait(ctx, sb.ID)
	if moved.Phase == sandbox.Failed && sb.Phase == sandbox.Failed {
		err = nil
	} else if errors.Is(err, warren.ErrUnavailable) {
		// That class would say that nothing was done.
		err = fmt.Errorf("the sandbox was moved, and then: %s", err.Error())
	}
	return l.views.seenBy(caller, moved), err
}
