package control

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/node/sandbox"
)

// settleWait is how long a stop or a delete waits for the machine to be gone
// before it leaves that to the background. The Python SDK gives up after 10 s.
const settleWait = 7 * time.Second

// Sandbox finds a sandbox by its id, or by the name that the caller gave it.
// An admin, or a user that it is shared with, finds it only by id, so that nobody
// can make a name lead to a sandbox of theirs. To others, it is as if it didn't exist.
func (c *Control) Sandbox(caller Caller, ref string) (warren.Sandbox, error) {
	sb, err := c.catalog.SandboxNamed(caller.User, ref)
	if IsID(ref) {
		sb, err = c.catalog.Sandbox(strings.ToLower(ref))
	}
	if err != nil || !mayUse(caller.User, sb.Sandbox) && !caller.admin() {
		return warren.Sandbox{}, warren.Errorf(warren.ErrNotFound, "you have no sandbox %.140q", ref)
	}
	return seenBy(caller, c.withOrders(sb)), nil
}

// seenBy keeps a sandbox's variables and rules, which often hold secrets, from all but its creator.
func seenBy(caller Caller, sb catalog.Sandbox) warren.Sandbox {
	if sb.CreatedBy != caller.User {
		sb.RunConfig.EnvVars, sb.ProxyConfig = nil, nil
	}
	return sb.Sandbox
}

// OwnSandbox is [Control.Sandbox] for what only the creator may do.
func (c *Control) OwnSandbox(caller Caller, ref string) (warren.Sandbox, error) {
	sb, err := c.Sandbox(caller, ref)
	switch {
	case err != nil || sb.CreatedBy == caller.User:
		return sb, err
	case mayUse(caller.User, sb):
		return warren.Sandbox{}, warren.Errorf(warren.ErrForbidden, "sandbox %s is shared with you, and only its creator, %s, can do this", sb.ID, sb.CreatedBy)
	}
	return warren.Sandbox{}, errPrivate(sb)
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
			list = append(list, seenBy(caller, c.withOrders(sb)))
		}
	}
	return list, nil
}

// UpdateSandbox changes a sandbox's settings. A new shape waits for its next boot.
func (c *Control) UpdateSandbox(ctx context.Context, caller Caller, ref string, s Settings) (warren.Sandbox, error) {
	find := c.OwnSandbox
	if caller.admin() {
		find = c.Sandbox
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

func (c *Control) updateOwnSandbox(ctx context.Context, caller Caller, sb warren.Sandbox, s Settings) (warren.Sandbox, error) {
	if err := c.commitOrders(ctx, sb.ID); err != nil {
		return warren.Sandbox{}, err
	}
	// Cutting a sandbox off can't wait for disk space.
	if err := c.catalog.Room(); err != nil && s.ProxyConfig == nil {
		return warren.Sandbox{}, err
	}
	updated, err := c.catalog.UpdateSandbox(ctx, sb.ID, func(sb *catalog.Sandbox) error {
		sb.UpdatedBy = caller.User
		before := sb.Shape
		err := c.apply(s, &sb.Sandbox)
		if hold(sb, before); sb.FailoverCheckpointSeconds == 0 {
			sb.Copies = slices.DeleteFunc(sb.Copies, func(c catalog.Copy) bool { return !c.Whole })
		}
		if owner := c.cluster.Node(sb.Node); err == nil && s.NodeLabels != nil && !placement.HasLabels(owner.Node, sb.NodeLabels) {
			err = warren.Invalidf("node_labels", "node %s, which owns the sandbox, doesn't have those labels; first move it to one that does", sb.Node)
		}
		if err != nil || s.ProxyConfig == nil {
			return err
		}
		if caller.NoApprove && c.gate.UsesApprovals(*sb) {
			return warren.Errorf(warren.ErrForbidden, "sandbox %q uses approvals, so only a key that can approve may change its proxy_config", sb.Name)
		}
		return cmp.Or(c.setProxyConfig(caller, sb, s.ProxyConfig), c.gate.CheckRuleOfTwo(*sb))
	})
	if err != nil {
		return warren.Sandbox{}, err
	}
	return updated.Sandbox, nil
}

// hold notes the size that a sandbox's memory has, if that is no longer the one that it asks for.
func hold(sb *catalog.Sandbox, before warren.Shape) {
	if sb.VCPUs == before.VCPUs && sb.MemBytes == before.MemBytes {
		return
	}
	if sb.Held == (warren.Shape{}) {
		sb.Held = warren.Shape{VCPUs: before.VCPUs, MemBytes: before.MemBytes}
	}
	// One that is about to boot may do so at either size.
	if sb.Status == warren.SandboxProvisioning && sb.Saved == "" {
		sb.Held = warren.Shape{VCPUs: max(sb.Held.VCPUs, sb.VCPUs), MemBytes: max(sb.Held.MemBytes, sb.MemBytes)}
	}
}

// StartSandbox returns a sandbox that is ready or on its way there. With
// dropMemory, a paused one boots from its disk.
func (c *Control) StartSandbox(ctx context.Context, caller Caller, ref string, dropMemory bool) (warren.Sandbox, error) {
	find := c.usableSandbox
	if dropMemory {
		find = c.OwnSandbox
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
		return c.giveOrder(caller, before.Sandbox, order)
	}
	if err := c.node.Stop(ctx, before.ID, dropMemory); err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, settleWait)
	defer cancel()
	if now, err := c.node.Stopped(brief, before.ID, before.Epoch); now.Status == warren.SandboxReady && now.StatusMessage != "" {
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
	if err == nil && now.Epoch == before.Epoch && !now.Paused {
		err = warren.Errorf(warren.ErrConflict, "sandbox %q is %s, and not paused: %s", now.Name, now.Status, cmp.Or(now.StatusMessage, "another request shut it down"))
	}
	return err
}

// stoppableSandbox is [Control.containableSandbox] that returns the record.
func (c *Control) stoppableSandbox(caller Caller, ref, event string) (catalog.Sandbox, error) {
	sb, err := c.containableSandbox(caller, ref, event)
	if err != nil {
		return catalog.Sandbox{}, err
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
		var sb warren.Sandbox
		if sb, errs[i] = c.containableSandbox(caller, ref, "sandbox.delete_requested"); errs[i] == nil {
			errs[i], ids = c.delete(ctx, sb.ID), append(ids, sb.ID)
		}
	}
	c.settle(ctx, ids...)
	return errs
}

// delete drops the record itself if no node ever will.
func (c *Control) delete(ctx context.Context, id string) error {
	if sb, err := c.catalog.Sandbox(id); err == nil && sb.Node != c.catalog.Node() && !c.catalog.Member(sb.Node).Present() {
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
	return agent.WithEndings(c.endings.of(sb.ID).Load), runConfigOf(record.Sandbox, snapshot), release, nil
}

// Console returns what a sandbox's console has shown from offset on, and the next offset.
func (c *Control) Console(caller Caller, ref string, offset int64) ([]byte, int64, error) {
	sb, err := c.usableSandbox(caller, ref)
	if err != nil {
		return nil, 0, err
	}
	return c.node.Console(sb.ID, offset)
}
