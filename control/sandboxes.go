package control

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/sandbox"
)

// settleWait is how long a stop or a delete waits for the machine to be gone
// before it leaves that to the background. The Python SDK gives up after 10 s.
const settleWait = 7 * time.Second

// Sandbox returns the sandbox that [Control.findSandbox] finds.
func (c *Control) Sandbox(caller Caller, ref string) (warren.Sandbox, error) {
	sb, err := c.findSandbox(caller, ref)
	if err != nil {
		return warren.Sandbox{}, err
	}
	return c.seenBy(caller, sb), nil
}

// findSandbox finds a sandbox by its id, or by the name that the caller gave it.
// An admin, or a user that it is shared with, finds it only by id, so that nobody
// can make a name lead to a sandbox of theirs. To others, it is as if it didn't exist.
func (c *Control) findSandbox(caller Caller, ref string) (sandbox.Record, error) {
	sb, err := c.catalog.SandboxNamed(caller.User, ref)
	if IsID(ref) {
		sb, err = c.catalog.Sandbox(strings.ToLower(ref))
	}
	if err != nil || !mayUse(caller.User, sb) && !caller.admin() {
		return sandbox.Record{}, warren.Errorf(warren.ErrNotFound, "you have no sandbox %.140q", ref)
	}
	return c.withOrders(sb), nil
}

// ownSandbox is [Control.findSandbox] for what only the creator may do.
func (c *Control) ownSandbox(caller Caller, ref string) (sandbox.Record, error) {
	sb, err := c.findSandbox(caller, ref)
	switch {
	case err != nil || sb.CreatedBy == caller.User:
		return sb, err
	case mayUse(caller.User, sb):
		return sandbox.Record{}, warren.Errorf(warren.ErrForbidden,
			"sandbox %s is shared with you, and only its creator, %s, can do this", sb.ID, sb.CreatedBy)
	}
	return sandbox.Record{}, errPrivate(sb)
}

// OwnSandbox is [Control.Sandbox] for what only the creator may do.
func (c *Control) OwnSandbox(caller Caller, ref string) (warren.Sandbox, error) {
	sb, err := c.ownSandbox(caller, ref)
	if err != nil {
		return warren.Sandbox{}, err
	}
	return c.view(sb), nil
}

func checkAllUsers(caller Caller, allUsers bool) error {
	if allUsers && !caller.admin() {
		return warren.Errorf(warren.ErrForbidden, "only an admin can list what other users have")
	}
	return nil
}

// Sandboxes lists the caller's sandboxes, or everyone's.
func (c *Control) Sandboxes(caller Caller, allUsers bool) (list []warren.Sandbox, err error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return nil, err
	}
	for _, sb := range c.catalog.Sandboxes() {
		if allUsers || sb.CreatedBy == caller.User {
			list = append(list, c.seenBy(caller, c.withOrders(sb)))
		}
	}
	return list, nil
}

// UpdateSandbox changes a sandbox's settings. A new shape waits for its next boot.
func (c *Control) UpdateSandbox(ctx context.Context, caller Caller, ref string, s Settings) (warren.Sandbox, error) {
	find := c.ownSandbox
	if caller.admin() {
		find = c.findSandbox
	}
	sb, err := find(caller, ref)
	switch {
	case err != nil:
	case sb.CreatedBy != caller.User:
		err = c.containNetwork(ctx, caller, sb, s)
	case !c.lacksQuorum(ctx):
		return c.updateOwnSandbox(ctx, caller, sb, s)
	case onlyCutsNetwork(s, sb.ProxyConfig):
		err = c.giveOrder(caller, sb, sandbox.OrderCutNetwork)
	default:
		err = catalog.ErrNoQuorum
	}
	if err != nil {
		return warren.Sandbox{}, err
	}
	return c.Sandbox(caller, sb.ID)
}

func (c *Control) updateOwnSandbox(ctx context.Context, caller Caller, sb sandbox.Record, s Settings) (warren.Sandbox, error) {
	if err := c.commitOrders(ctx, sb.ID); err != nil {
		return warren.Sandbox{}, err
	}
	// Cutting a sandbox off can't wait for disk space.
	if err := c.catalog.Room(); err != nil && s.ProxyConfig == nil {
		return warren.Sandbox{}, err
	}
	updated, err := c.catalog.ChangeSandbox(ctx, sb.ID, func(sb sandbox.Record) (sandbox.Event, error) {
		err := c.edit(caller, &sb, s)
		return sandbox.Update{Spec: sb.Spec, By: caller.User}, err
	})
	if err != nil {
		return warren.Sandbox{}, err
	}
	return c.view(updated), nil
}

// edit lays the settings of an update over a sandbox's, and checks the result.
func (c *Control) edit(caller Caller, sb *sandbox.Record, s Settings) error {
	if err := c.apply(s, &sb.Spec); err != nil {
		return err
	}
	if owner := c.cluster.Node(sb.Node); s.NodeLabels != nil && !placement.HasLabels(owner.Node, sb.NodeLabels) {
		return warren.Invalidf("node_labels",
			"node %s, which owns the sandbox, doesn't have those labels; first move it to one that does", sb.Node)
	}
	if s.ProxyConfig == nil {
		return nil
	}
	if caller.NoApprove && c.gate.UsesApprovals(*sb) {
		return warren.Errorf(warren.ErrForbidden, "sandbox %q uses approvals, so only a key that can approve may change its proxy_config", sb.Name)
	}
	if err := c.setProxyConfig(caller, sb, s.ProxyConfig); err != nil {
		return err
	}
	return c.gate.CheckRuleOfTwo(*sb)
}

// StartSandbox returns a sandbox that is ready or on its way there. With
// dropMemory, a paused one boots from its disk.
func (c *Control) StartSandbox(ctx context.Context, caller Caller, ref string, dropMemory bool) (warren.Sandbox, error) {
	find := c.usableSandbox
	if dropMemory {
		find = c.ownSandbox
	}
	sb, err := find(caller, ref)
	if err == nil {
		err = c.node.Start(ctx, sb.ID, dropMemory)
	}
	if err != nil {
		return warren.Sandbox{}, err
	}
	return c.Sandbox(caller, sb.ID)
}

// StopSandbox shuts a sandbox down and keeps its disk, or pauses it if that is its
// setting and dropMemory isn't set. A pause that fails within settleWait is an error.
func (c *Control) StopSandbox(ctx context.Context, caller Caller, ref string, dropMemory bool) error {
	before, err := c.stoppableSandbox(caller, ref, "sandbox.stop_requested")
	if err != nil {
		return err
	}
	if c.lacksQuorum(ctx) {
		order := sandbox.OrderShutDown
		if before.PreserveMemoryOnStop && !dropMemory {
			order = sandbox.OrderHalt
		}
		return c.giveOrder(caller, before, order)
	}
	if err := c.node.Stop(ctx, before.ID, dropMemory); err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, settleWait)
	defer cancel()
	if now, err := c.node.Stopped(brief, before.ID, before.Epoch); now.Ready() && !errors.Is(err, reconcile.ErrWoken) && brief.Err() == nil {
		return err
	}
	return nil
}

// PauseSandbox returns once a sandbox's memory and disk are safe, and its machine has ended.
func (c *Control) PauseSandbox(ctx context.Context, caller Caller, ref string) error {
	before, err := c.stoppableSandbox(caller, ref, "sandbox.pause_requested")
	if err != nil {
		return err
	}
	if c.lacksQuorum(ctx) {
		return catalog.ErrNoQuorum
	}
	if err := c.node.Pause(ctx, before.ID); err != nil {
		return err
	}
	now, err := c.node.Stopped(ctx, before.ID, before.Epoch)
	if err == nil && now.Epoch == before.Epoch && !now.Paused() {
		status := sandbox.Status(now, sandbox.OwnerAnswers)
		err = warren.Errorf(warren.ErrConflict, "sandbox %q is %s, and not paused: %s", now.Name, status, cmp.Or(now.Message, "another request shut it down"))
	}
	return err
}

// stoppableSandbox is [Control.containableSandbox] without the orders that are yet to be committed.
func (c *Control) stoppableSandbox(caller Caller, ref, event string) (sandbox.Record, error) {
	sb, err := c.containableSandbox(caller, ref, event)
	if err != nil {
		return sandbox.Record{}, err
	}
	return c.catalog.Sandbox(sb.ID)
}

// DeleteSandbox removes a sandbox and its disk.
func (c *Control) DeleteSandbox(ctx context.Context, caller Caller, ref string) error {
	sb, err := c.containableSandbox(caller, ref, "sandbox.delete_requested")
	if err != nil {
		return err
	}
	return c.remove(ctx, sb.ID)
}

// DeleteSandboxes removes several at once, and returns an error or nil for each.
func (c *Control) DeleteSandboxes(ctx context.Context, caller Caller, refs []string) []error {
	errs := make([]error, len(refs))
	var ids []string
	for i, ref := range refs {
		var sb sandbox.Record
		if sb, errs[i] = c.containableSandbox(caller, ref, "sandbox.delete_requested"); errs[i] == nil {
			errs[i], ids = c.delete(ctx, sb.ID), append(ids, sb.ID)
		}
	}
	c.settle(ctx, ids...)
	return errs
}

// delete drops the record itself if no node ever will.
func (c *Control) delete(ctx context.Context, id string) error {
	if sb, err := c.catalog.Sandbox(id); err == nil && sb.Node != c.catalog.Self() && !c.catalog.Member(sb.Node).Present() {
		return c.catalog.DeleteSandbox(ctx, id)
	}
	return c.node.Delete(ctx, id)
}

func (c *Control) remove(ctx context.Context, id string) error {
	err := c.delete(ctx, id)
	if err == nil {
		c.settle(ctx, id)
	}
	return err
}

func (c *Control) settle(ctx context.Context, ids ...string) {
	ctx, cancel := context.WithTimeout(ctx, settleWait)
	defer cancel()
	for _, id := range ids {
		// The change is committed, and will happen whatever this says.
		_, _ = c.wait(ctx, id)
	}
}

// UseSandbox wakes a sandbox, and keeps it awake until release. It returns the
// guest's agent, and the settings that commands start from.
func (c *Control) UseSandbox(ctx context.Context, caller Caller, ref string) (_ *client.Client, _ warren.RunConfig, release func(), _ error) {
	sb, err := c.usableSandbox(caller, ref)
	if err != nil {
		return nil, warren.RunConfig{}, nil, err
	}
	record, err := c.catalog.Sandbox(sb.ID)
	if err != nil {
		return nil, warren.RunConfig{}, nil, err
	}
	snapshot, _ := c.catalog.Snapshot(record.SnapshotID)
	agent, release, err := c.node.Use(ctx, sb.ID)
	if err != nil {
		return nil, warren.RunConfig{}, nil, err
	}
	return agent.WithEndings(c.endings.of(sb.ID).Load), runConfigOf(record, snapshot), release, nil
}

// Console returns what a sandbox's console has shown from offset on, and the next offset.
func (c *Control) Console(caller Caller, ref string, offset int64) ([]byte, int64, error) {
	sb, err := c.usableSandbox(caller, ref)
	if err != nil {
		return nil, 0, err
	}
	return c.node.Console(sb.ID, offset)
}
