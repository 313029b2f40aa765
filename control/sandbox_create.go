package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/sandbox"
)

const defaultCreateWait = 5 * time.Minute

// Creator makes sandboxes from snapshots.
type Creator struct {
	catalog            *catalog.Catalog
	egress             egressRules
	defaultIdleTTL     time.Duration
	defaultDeleteAfter time.Duration

	shapes         *shapes
	snapshotFinder *snapshotFinder
	proxyConfigs   *proxyConfigs
	views          *sandboxViews
	owners         *Owners
	lifecycle      *Lifecycle
	placer         *placer
	saver          *volumeSaver
	addresses      *Addresses
	jupyter        *jupyterSnapshot
}

// NewSandbox is what a sandbox is created with.
type NewSandbox struct {
	Settings
	// Snapshot is an id or name[:tag]. Empty means the default snapshot.
	Snapshot     string
	Architecture string
	// Node, if it is set, is the one to start on.
	Node        string
	Labels      map[string]string
	Volumes     []warren.VolumeMount
	MountConfig *warren.MountConfig
	// Ephemeral drops the sandbox's writes at each stop.
	Ephemeral bool
	// RestoreMemory insists on the snapshot's memory, or with false on a boot.
	RestoreMemory *bool
	// BootIfResized boots a sandbox whose size is not that of the memory, which is otherwise refused.
	BootIfResized bool
	// RunEntrypoint makes the image's ENTRYPOINT and CMD its startup command.
	RunEntrypoint bool
	// NoWait returns the sandbox while it is still provisioning.
	NoWait bool
	// Timeout bounds the wait. Zero means five minutes.
	Timeout time.Duration
	// IdempotencyKey, if it is set, has a second create with it return what the first made.
	IdempotencyKey string
	// Deadline is its timeout, whose Seconds count from when it is ready.
	Deadline warren.Timeout
	// Exposure is nil unless it is to be reached by its address.
	Exposure *Exposure
	// interpreterID is set if a script asks.
	interpreterID string
}

// Create makes a sandbox. Unless told not to wait, it returns one that is
// ready or else leaves nothing. With an idempotency key, it removes nothing.
func (c *Creator) Create(ctx context.Context, caller Caller, n NewSandbox) (warren.Sandbox, error) {
	limit := cmp.Or(n.Timeout, defaultCreateWait)
	retry, err := n.idempotency()
	if err != nil {
		return warren.Sandbox{}, err
	}
	if earlier, none := c.catalog.SandboxMadeWith(caller.User, retry.Key); none == nil {
		return c.answerRetry(ctx, earlier, n, retry, limit)
	}
	if err := c.awaitJupyter(ctx, n.Snapshot, limit); err != nil {
		return warren.Sandbox{}, err
	}
	sb, err := c.commitNew(ctx, caller, n, retry)
	if errors.Is(err, warren.ErrNotFound) {
		// A blueprint's new version may have replaced the snapshot just now.
		sb, err = c.commitNew(ctx, caller, n, retry)
	}
	if err != nil {
		// Another try may have come first, and taken the name or the last of the quota too.
		if earlier, none := c.catalog.SandboxMadeWith(caller.User, retry.Key); none == nil {
			return c.answerRetry(ctx, earlier, n, retry, limit)
		}
		return warren.Sandbox{}, err
	}
	if retry.Key != "" {
		return c.answerRetry(ctx, sb, n, retry, limit)
	} else if n.NoWait {
		return c.views.show(sb), nil
	}

	waiting, cancel := context.WithTimeoutCause(ctx, limit, warren.Errorf(warren.ErrTimeout,
		"the sandbox wasn't ready within the timeout of %s, and was removed; "+
			"the first of each snapshot and shape has to boot, so allow it longer, or set wait_for_ready to false", limit))
	defer cancel()
	ready, err := c.owners.wait(waiting, sb.ID)
	if err == nil && ready.Ready() {
		return c.views.show(ready), nil
	} else if err == nil {
		err = warren.Errorf(warren.ErrBootFailed,
			"the sandbox stopped before it was ready, and was removed: %s", cmp.Or(ready.Message, "it was asked to"))
	}
	// The caller has no handle on it, so nobody else would remove it.
	if undoErr := c.lifecycle.remove(context.WithoutCancel(ctx), sb.ID); undoErr != nil && !errors.Is(undoErr, warren.ErrNotFound) {
		// Without a class this isn't retried, which would make a second sandbox.
		return warren.Sandbox{}, fmt.Errorf("%s; sandbox %s is left, because: %s", err.Error(), sb.ID, undoErr.Error())
	}
	return warren.Sandbox{}, err
}

func (c *Creator) awaitJupyter(ctx context.Context, ref string, limit time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, limit, warren.Errorf(warren.ErrTimeout,
		"%s is built at its first use, which goes on past the timeout of %s; try again", warren.JupyterSnapshot, limit))
	defer cancel()
	return c.jupyter.ensureFor(ctx, ref)
}

func (c *Creator) commitNew(ctx context.Context, caller Caller, n NewSandbox, retry sandbox.Idempotency) (sandbox.Record, error) {
	sb, err := c.describe(caller, n)
	if err != nil {
		return sb, err
	}
	sb.Idempotency = retry
	if err := c.catalog.Allows(sb, 1); err != nil {
		return sb, err
	}
	if err := c.prepareVolumes(ctx, sb); err != nil {
		return sb, err
	}
	return c.placer.place(ctx, sb, n.Node)
}

func checkRestoreMemory(snapshot catalog.Snapshot, restore *bool) error {
	if restore != nil && *restore && snapshot.MemorySnapshotSizeBytes == 0 {
		return warren.Invalidf("restore_memory",
			"snapshot %q holds no memory to resume; leave restore_memory out, or capture one with include_memory", snapshot.Name)
	}
	return nil
}

// describe checks a request, and returns the record for it.
func (c *Creator) describe(caller Caller, n NewSandbox) (sandbox.Record, error) {
	snapshot, err := c.snapshotFinder.findUsable(caller, n.Snapshot)
	if err != nil {
		return sandbox.Record{}, err
	}
	spec := sandbox.Spec{
		Name:          "sandbox-" + strings.ToLower(rand.Text()[:10]),
		SnapshotID:    snapshot.ID,
		ColdBoot:      isFalse(n.RestoreMemory),
		Shape:         c.shapes.defaultFor(snapshot),
		CPUMillicores: cmp.Or(snapshot.CPUMillicores, 1000*c.shapes.defaults.VCPUs),
		Persistent:    !n.Ephemeral,
		RunConfig:     snapshot.RunConfig,
	}
	spec.StartupCommand, err = n.startupFrom(snapshot)
	if err != nil {
		return sandbox.Record{}, err
	}
	sb := sandbox.New(uuid.NewString(), spec, c.catalog.Self(), caller.User, time.Now().UTC())
	sb.InterpreterID = n.interpreterID
	sb.Timeout = n.Deadline
	sb.Architecture = runtime.GOARCH
	c.setDefaultLifecycle(&sb, snapshot)
	if snapshot.CreatedBy == systemUser && n.FSCapacityBytes != nil {
		// The default snapshot's size is the operator's default, and no floor.
		sb.FSCapacityBytes = 0
	}
	sb.Labels, err = layLabels(snapshot.Labels, n.Labels)
	if err != nil {
		return sandbox.Record{}, err
	}
	if err := checkArchitecture(n.Architecture); err != nil {
		return sb, err
	}
	if err := checkRestoreMemory(snapshot, n.RestoreMemory); err != nil {
		return sb, err
	}
	if err := n.apply(&sb.Spec, c.shapes); err != nil {
		return sb, err
	}
	sb.Shape, err = c.shapes.check(sb.Shape)
	if err != nil {
		return sb, err
	}
	saved := snapshot.MemoryShape()
	resized := saved != (warren.Shape{}) && saved != sb.Shape
	sb.ColdBoot = sb.ColdBoot || resized && n.BootIfResized
	if resized && !sb.ColdBoot {
		return sb, warren.Invalidf("restore_memory",
			"the memory of snapshot %q resumes only with %d vCPUs, %s of memory and %s of disk; "+
				"leave the size out, or set restore_memory to false to boot from its disk",
			snapshot.Name, saved.VCPUs, bytesize.Size(saved.MemBytes), bytesize.Size(saved.FSCapacityBytes))
	}
	inheritProxyConfig(&sb, snapshot)
	if err := c.proxyConfigs.set(caller, &sb, n.ProxyConfig); err != nil {
		return sb, err
	}
	if err := checkGuard(caller, snapshot, sb.ProxyConfig); err != nil {
		return sb, err
	}
	if err := c.setStorage(caller, &sb, n); err != nil {
		return sb, err
	}
	if err := c.addresses.expose(caller, &sb, n.Exposure); err != nil {
		return sb, err
	}
	return sb, c.egress.CheckRuleOfTwo(sb)
}

// startupFrom returns the startup command that a new sandbox takes from its snapshot.
func (n NewSandbox) startupFrom(snapshot catalog.Snapshot) (warren.StartupCommand, error) {
	if !n.RunEntrypoint {
		return snapshot.StartupCommand, nil
	}
	if n.StartupCommand != nil {
		return warren.StartupCommand{}, warren.Invalidf("run_entrypoint", "give run_entrypoint or startup_command, not both")
	}
	return entrypointOf(snapshot)
}

// setDefaultLifecycle gives a new sandbox the timers that its snapshot carries, or else the node's.
func (c *Creator) setDefaultLifecycle(sb *sandbox.Record, snapshot catalog.Snapshot) {
	sb.IdleTTLSeconds = int(c.defaultIdleTTL / time.Second)
	sb.DeleteAfterStopSeconds = int(c.defaultDeleteAfter / time.Second)
	carried := snapshot.Lifecycle
	if !carried.Carried {
		return
	}
	sb.IdleTTLSeconds = carried.IdleTTLSeconds
	sb.PreserveMemoryOnStop = carried.PreserveMemoryOnStop && sb.Persistent
	// Whoever shares a snapshot has no say in when other users' work is deleted.
	if snapshot.CreatedBy == sb.CreatedBy {
		sb.DeleteAfterStopSeconds = carried.DeleteAfterStopSeconds
	}
}
