package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/internal/phase"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/template"
	"github.com/warren-sandbox/warren/node/vmm"
)

// maxSilences is how many clones in a row may fail to answer before their template is built again.
const maxSilences = 3

// start gives a provisioning sandbox its machine, or marks it as failed.
func (b *box) start(sb catalog.Sandbox) error {
	ctx, cancel := b.while(unmoved(sb))
	defer cancel()
	b.phases = phase.Since(sb.UpdatedAt)
	b.phases.End("admission")
	m, err := b.boot(phase.Watch(ctx, b.phases.End), sb)
	if err == nil {
		b.hold(m, sb.Epoch)
		b.runStartCommand(ctx, sb)
		return nil
	}
	b.m.cfg.Capacity.Release(b.id)
	if sb.Replicas == 0 {
		_ = os.Remove(b.disk())
	}
	if ctx.Err() != nil {
		return nil
	} else if errors.Is(err, catalog.ErrNoQuorum) {
		return err
	}
	return b.fail(sb, err)
}

// announce commits that the sandbox is ready, and logs where the time went.
func (b *box) announce(sb catalog.Sandbox) error {
	err := b.commit(sb, markReady)
	if err == nil && b.phases != nil {
		b.phases.End("commit")
		b.log.Info("the sandbox is ready", b.phases.Phases()...)
		b.phases = nil
	}
	return err
}

func (b *box) fail(sb catalog.Sandbox, err error) error {
	err = b.m.cfg.Capacity.Explain(err)
	b.locked(func() { b.failure = err })
	b.log.Warn("the sandbox failed to start", "error", err)
	return b.commit(sb, func(sb *catalog.Sandbox) {
		why := err.Error()
		if sb.StatusMessage == catalog.SuspendedMessage {
			why = notResumed + why
		}
		rest(sb, warren.SandboxFailed, why)
	})
}

// upFunc starts a machine, and waits for its guest.
type upFunc func(context.Context, vmm.Spec) (machine.Machine, error)

func (b *box) up(sb catalog.Sandbox) upFunc {
	return func(ctx context.Context, spec vmm.Spec) (machine.Machine, error) {
		return b.m.cfg.Booter.Up(ctx, spec, identity(sb))
	}
}

func (b *box) spec(sb catalog.Sandbox, root string) vmm.Spec {
	return vmm.Spec{
		Dir: filepath.Join(b.home, machinePrefix+strconv.FormatUint(sb.Epoch, 10)), Origin: vmm.ColdBoot,
		Shape: sb.Shape, CPUMillicores: sb.CPUMillicores, Root: root, Disk: b.disk(), Console: consoleIn(b.home),
	}
}

// root returns the disk of a sandbox's image, which its record keeps on the node.
func (b *box) root(ctx context.Context, sb catalog.Sandbox) (string, error) {
	_, image, err := b.origin(ctx, sb)
	return image.RootDisk, err
}

func (b *box) origin(ctx context.Context, sb catalog.Sandbox) (catalog.Snapshot, images.Image, error) {
	snapshot, err := b.m.cfg.Catalog.Snapshot(sb.SnapshotID)
	if err != nil {
		return snapshot, images.Image{}, err
	}
	image, release, err := b.m.cfg.Snapshots.Image(ctx, snapshot)
	if err == nil {
		release()
	}
	return snapshot, image, err
}

func (b *box) boot(ctx context.Context, sb catalog.Sandbox) (machine.Machine, error) {
	cfg := b.m.cfg
	if sb.Saved != "" {
		return b.resume(ctx, sb)
	}
	if err := cfg.Capacity.Admit(b.id, sb.Shape); err != nil {
		return nil, err
	}
	snapshot, image, err := b.origin(ctx, sb)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(b.dir, 0o700), os.RemoveAll(b.saved())); err != nil {
		return nil, err
	}
	b.unmark(frozenMark)
	spec := b.spec(sb, image.RootDisk)
	// Until a sandbox has a replica, its disk holds nothing of the user's.
	if sb.Replicas > 0 {
		b.note("booting from the sandbox's disk")
		if err := b.unshareDisk(ctx, sb); err != nil {
			return nil, err
		}
		if err := cowfs.ReadyDisk(spec.Disk, sb.FSCapacityBytes); err != nil {
			return nil, warren.Errorf(warren.ErrBootFailed, "open the sandbox's disk: %w", err)
		}
		return b.launch(ctx, sb, spec, b.up(sb))
	}
	// What a restore has replaced makes room for the new disk.
	if err := os.RemoveAll(b.disk()); err != nil {
		return nil, err
	}
	// A sandbox that has been resized since can't take its snapshot's memory.
	from, err := cfg.Snapshots.Capture(ctx, snapshot, !sb.ColdBoot && snapshot.MemoryShape() == sb.Shape)
	switch {
	case err != nil:
		return nil, err
	case from != nil && from.Memory != nil:
		b.note("restoring a snapshot")
		return b.upFrom(ctx, sb, from, b.up(sb))
	case sb.ColdBoot:
		return b.coldBoot(ctx, sb, image.RootDisk, from)
	}
	b.note("restoring a template")
	recipe := template.Recipe{SnapshotID: sb.SnapshotID, Tenant: b.m.tenantOf(sb), Image: image, Shape: sb.Shape, Disk: from.Disk()}
	return b.clone(ctx, sb, spec, recipe)
}

// coldBoot boots on a clone of a capture's disk, or with no capture on a new one.
func (b *box) coldBoot(ctx context.Context, sb catalog.Sandbox, root string, from *capture.Capture) (machine.Machine, error) {
	if err := b.m.cfg.Capacity.Admit(b.id, sb.Shape); err != nil {
		return nil, err
	}
	b.note("booting")
	return b.upOnNewDisk(ctx, sb, b.spec(sb, root), b.up(sb), func(path string) error {
		return b.m.cfg.Captures.DiskFrom(ctx, from.Disk(), path, sb.FSCapacityBytes)
	})
}

// upFrom starts a clone of a capture that holds memory, at the size that it had.
func (b *box) upFrom(ctx context.Context, sb catalog.Sandbox, from *capture.Capture, up upFunc) (machine.Machine, error) {
	spec := b.spec(sb, from.Root())
	spec.Origin, spec.Template, spec.Saved, spec.Shape = vmm.Clone, from.Dir, &from.Memory.Saved, from.Memory.Shape
	if err := b.m.cfg.Capacity.Admit(b.id, spec.Shape); err != nil {
		return nil, err
	}
	if err := copyNames(from.Dir, b.dir); err != nil {
		return nil, err
	}
	return b.upOnNewDisk(ctx, sb, spec, up, func(path string) error { return b.m.cfg.Captures.Clone(ctx, from.Disk(), path) })
}

func (b *box) clone(ctx context.Context, sb catalog.Sandbox, spec vmm.Spec, recipe template.Recipe) (machine.Machine, error) {
	cfg := b.m.cfg
	for retried := false; ; retried = true {
		t, release, err := cfg.Templates.Get(ctx, recipe)
		if err != nil {
			return nil, err
		}
		spec.Origin, spec.Template = vmm.Clone, t.Dir
		m, err := b.upOnNewDisk(ctx, sb, spec, b.up(sb), func(path string) error { return cfg.Captures.Clone(ctx, t.Disk, path) })
		release()
		if err == nil {
			t.Silences.Store(0)
			return m, nil
		}
		// A loaded host can keep one guest from answering, and that says little of the template.
		if retried || ctx.Err() != nil || errors.Is(cfg.Capacity.Explain(err), warren.ErrNoCapacity) ||
			errors.Is(err, boot.ErrSilent) && t.Silences.Add(1) < maxSilences {
			return nil, err
		}
		// The template may be damaged, and would then fail every create.
		b.log.Warn("building the template again", "error", err)
		cfg.Templates.Evict(func(other *template.Template) bool { return other == t })
	}
}

// upOnNewDisk syncs the new disk while the machine starts.
func (b *box) upOnNewDisk(ctx context.Context, sb catalog.Sandbox, spec vmm.Spec, up upFunc, makeDisk func(path string) error) (machine.Machine, error) {
	phase.End(ctx, "template")
	// A paused sandbox has a whole disk under this name at every moment.
	staged := spec.Disk + ".new"
	err := os.RemoveAll(staged)
	if err == nil {
		err = makeDisk(staged)
	}
	if err == nil && sb.Saved != "" {
		err = durable.Sync(staged)
	}
	if err == nil {
		err = os.Rename(staged, spec.Disk)
	}
	if err != nil {
		_ = os.Remove(staged)
		return nil, fmt.Errorf("make the sandbox's disk: %w", err)
	}
	phase.End(ctx, "disk")
	defer phase.End(ctx, "sync")
	synced := make(chan error, 1)
	go func() {
		if !sb.Persistent {
			synced <- nil
			return
		}
		synced <- errors.Join(durable.Sync(spec.Disk), durable.Sync(b.dir), durable.Sync(b.m.cfg.Dir))
	}()
	m, err := b.launch(ctx, sb, spec, up)
	if syncErr := <-synced; err == nil && syncErr != nil {
		return nil, errors.Join(syncErr, m.Destroy(context.WithoutCancel(ctx)))
	}
	return m, err
}

var notInHostname = regexp.MustCompile(`[^a-z0-9]+`)

func identity(sb catalog.Sandbox) wire.Identity {
	hostname := notInHostname.ReplaceAllString(strings.ToLower(sb.Name), "-")
	var trust wire.Trust
	for _, name := range append(wire.BundleVariables(), wire.ExtraCAsVariable) {
		if bundle := sb.RunConfig.EnvVars[name]; filepath.IsAbs(bundle) && len(bundle) < 4096 {
			trust.Bundles = append(trust.Bundles, bundle)
		}
	}
	return wire.Identity{
		Trust:     trust,
		Hostname:  strings.Trim(hostname[:min(len(hostname), 63)], "-"),
		MachineID: sb.ID,
		Run:       warren.RunConfig{User: sb.RunConfig.User, WorkDir: sb.RunConfig.WorkDir},
	}
}
