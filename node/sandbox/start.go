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
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/template"
	"github.com/warren-sandbox/warren/node/vmm"
)

// maxSilences is how many clones in a row may fail to answer before their template is built again.
const maxSilences = 3

// start gives a provisioning sandbox its machine, or marks it as failed.
func (b *box) start(sb catalog.Sandbox) error {
	ctx, cancel := b.while(unmoved(sb))
	defer cancel()
	m, err := b.boot(ctx, sb)
	if err == nil {
		b.hold(m, sb.Epoch)
		return nil
	}
	b.m.cfg.Capacity.Release(b.id)
	if sb.Replicas == 0 {
		_ = os.Remove(b.disk())
	}
	if ctx.Err() != nil {
		return nil
	}
	err = b.m.cfg.Capacity.Explain(err)
	b.locked(func() { b.failure = err })
	b.log.Warn("the sandbox failed to start", "error", err)
	return b.commit(sb, func(sb *catalog.Sandbox) { rest(sb, warren.SandboxFailed, err.Error()) })
}

func (b *box) boot(ctx context.Context, sb catalog.Sandbox) (*vmm.Machine, error) {
	cfg := b.m.cfg
	if err := cfg.Capacity.Admit(b.id, sb.Shape); err != nil {
		return nil, err
	}
	snapshot, err := cfg.Catalog.Snapshot(sb.SnapshotID)
	if err != nil {
		return nil, err
	}
	image, err := cfg.Images.Get(snapshot.Image)
	if err != nil {
		return nil, warren.Errorf(warren.ErrBootFailed, "the image of snapshot %s is not on the node: %w", snapshot.Name, err)
	}
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return nil, err
	}
	spec := vmm.Spec{
		Dir: filepath.Join(b.dir, machinePrefix+strconv.FormatUint(sb.Epoch, 10)), Origin: vmm.ColdBoot,
		Shape: sb.Shape, CPUMillicores: sb.CPUMillicores, Root: image.RootDisk, Disk: b.disk(), Console: consoleIn(b.dir),
	}
	// Until a sandbox has a replica, its disk holds nothing of the user's.
	if sb.Replicas > 0 {
		b.note("booting from the sandbox's disk")
		if err := cowfs.ReadyDisk(spec.Disk, sb.FSCapacityBytes); err != nil {
			return nil, warren.Errorf(warren.ErrBootFailed, "open the sandbox's disk: %w", err)
		}
		return cfg.Booter.Up(ctx, spec, identity(sb))
	}
	if sb.ColdBoot {
		b.note("booting")
		return b.upOnNewDisk(ctx, sb, spec, func() error { return cowfs.NewDisk(ctx, spec.Disk, sb.FSCapacityBytes) })
	}
	b.note("restoring a template")
	return b.clone(ctx, sb, spec, template.Recipe{SnapshotID: sb.SnapshotID, Image: image, Shape: sb.Shape})
}

func (b *box) clone(ctx context.Context, sb catalog.Sandbox, spec vmm.Spec, recipe template.Recipe) (*vmm.Machine, error) {
	cfg := b.m.cfg
	for retried := false; ; retried = true {
		t, release, err := cfg.Templates.Get(ctx, recipe)
		if err != nil {
			return nil, err
		}
		spec.Origin, spec.Template = vmm.Clone, t.Dir
		m, err := b.upOnNewDisk(ctx, sb, spec, func() error { return cowfs.Clone(ctx, t.Disk, spec.Disk) })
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
func (b *box) upOnNewDisk(ctx context.Context, sb catalog.Sandbox, spec vmm.Spec, makeDisk func() error) (*vmm.Machine, error) {
	if err := os.RemoveAll(spec.Disk); err != nil {
		return nil, err
	}
	if err := makeDisk(); err != nil {
		return nil, fmt.Errorf("make the sandbox's disk: %w", err)
	}
	synced := make(chan error, 1)
	go func() {
		if !sb.Persistent {
			synced <- nil
			return
		}
		synced <- errors.Join(durable.Sync(spec.Disk), durable.Sync(b.dir), durable.Sync(b.m.cfg.Dir))
	}()
	m, err := b.m.cfg.Booter.Up(ctx, spec, identity(sb))
	if syncErr := <-synced; err == nil && syncErr != nil {
		return nil, errors.Join(syncErr, m.Destroy(context.WithoutCancel(ctx)))
	}
	return m, err
}

var notInHostname = regexp.MustCompile(`[^a-z0-9]+`)

func identity(sb catalog.Sandbox) wire.Identity {
	hostname := notInHostname.ReplaceAllString(strings.ToLower(sb.Name), "-")
	return wire.Identity{
		Hostname:  strings.Trim(hostname[:min(len(hostname), 63)], "-"),
		MachineID: sb.ID,
		Run:       warren.RunConfig{User: sb.RunConfig.User, WorkDir: sb.RunConfig.WorkDir},
	}
}
