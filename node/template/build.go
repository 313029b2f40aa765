package template

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/internal/phase"
	"github.com/warren-sandbox/warren/internal/rollback"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
)

// build boots a machine, warms it up, and freezes it. On error nothing is left.
func (c *Cache) build(ctx context.Context, r Recipe, m manifest) (_ *Template, err error) {
	began := time.Now()
	// All of this is one phase of the creates that wait for it.
	ctx = phase.Watch(ctx, func(string) {})
	dir, err := os.MkdirTemp(c.Dir, m.Key[:16]+"-")
	if err != nil {
		return nil, err
	}
	t := at(dir)
	t.manifest = m
	undo := rollback.Stack{func(context.Context) error { return os.RemoveAll(dir) }}
	defer undo.RunOnError(ctx, &err)

	if err := c.Captures.DiskFrom(ctx, r.Disk, t.Disk, r.Shape.FSCapacityBytes); err != nil {
		return nil, err
	}
	volumes, err := makeStandIns(dir, r.Volumes)
	if err != nil {
		return nil, err
	}
	defer removeStandIns(dir, r.Volumes)
	spec := vmm.Spec{
		Dir: t.machineDir(), Origin: vmm.TemplateBoot, Shape: r.Shape, Root: r.Image.RootDisk, Blank: r.Blank(),
		BlankPackBytes: r.PackBytes, Disk: t.Disk, Volumes: volumes, Console: t.console(),
	}
	if r.Tenant != "" {
		var release func()
		spec, release, err = c.Tenants.Isolate(ctx, r.Tenant, spec)
		if err != nil {
			return nil, err
		}
		defer release()
	}
	machine, err := c.up(ctx, spec)
	if err != nil {
		return nil, err
	}
	undo.Push(machine.Destroy)
	if !r.Blank() {
		if err := c.warmUp(ctx, machine, r); err != nil {
			return nil, err
		}
	}
	if err := machine.SaveTemplate(ctx, dir); err != nil {
		return nil, err
	}
	if err := machine.Destroy(ctx); err != nil {
		return nil, err
	}
	if err := os.Chown(t.Disk, os.Geteuid(), os.Getegid()); err != nil {
		return nil, err
	}
	if err := os.Chmod(t.Disk, 0o400); err != nil {
		return nil, err
	}
	if err := durable.Sync(t.Disk); err != nil {
		return nil, err
	}
	if !r.Blank() && c.Booter.Hypervisor().Isolates {
		if err := c.findHotPages(ctx, t, spec, r); err != nil {
			c.Booter.Log.Warn("the template's clones will take more faults as they start", "error", err)
		}
	}
	if err := m.write(dir); err != nil {
		return nil, err
	}
	if err := durable.Sync(c.Dir); err != nil {
		return nil, err
	}
	c.Booter.Log.Info("built a template", "snapshot", r.SnapshotID, "tenant", r.Tenant,
		"vcpus", r.Shape.VCPUs, "mem_bytes", r.Shape.MemBytes, "took", time.Since(began).Round(time.Millisecond))
	return t, nil
}

func (c *Cache) up(ctx context.Context, spec vmm.Spec) (machine.Machine, error) {
	if spec.Blank {
		return c.Booter.UpFrozen(ctx, spec)
	}
	// With the files for its names already there, a clone only overwrites them.
	return c.Booter.Up(ctx, spec, wire.Identity{Hostname: "template", MachineID: strings.Repeat("0", 32)})
}

// warmUp leaves the guest frozen.
func (c *Cache) warmUp(ctx context.Context, m machine.Machine, r Recipe) error {
	agent := client.New(m.Dial)
	return c.Booter.Call(ctx, m, func(ctx context.Context) error {
		boot.WarmUp(ctx, agent, r.Image.Run)
		return agent.Freeze(ctx, wire.Never)
	})
}

// findHotPages runs a first command in two clones, as each kind of client does, and notes
// the pages that both write. Only KVM gains by that.
func (c *Cache) findHotPages(ctx context.Context, t *Template, spec vmm.Spec, r Recipe) error {
	spec.Origin, spec.Template, spec.Disk = vmm.Clone, t.Dir, t.Disk+".trial"
	// The trials would write to the stand-ins for volumes, and without reflinks would each copy a snapshot's whole disk.
	if len(spec.Volumes) > 0 || c.Captures.CloneBytes(t.Disk) > maxTrialBytes {
		return nil
	}
	text, err := c.tryClone(ctx, t, spec, r, false)
	if err != nil {
		return err
	}
	raw, err := c.tryClone(ctx, t, spec, r, true)
	if err != nil {
		return err
	}
	return vmm.SaveHotPages(t.Dir, text, raw)
}

const maxTrialBytes = 64 << 20

func (c *Cache) tryClone(ctx context.Context, t *Template, spec vmm.Spec, r Recipe, raw bool) (_ cowfs.Diff, err error) {
	if err := c.Captures.Clone(ctx, t.Disk, spec.Disk); err != nil {
		return nil, err
	}
	defer os.Remove(spec.Disk)
	clone, err := c.Booter.Up(ctx, spec, wire.Identity{Hostname: "trial-of-a-template", MachineID: strings.Repeat("1", 32)})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, clone.Destroy(context.WithoutCancel(ctx))) }()
	boot.Echo(ctx, client.New(clone.Dial), r.Image.Run, raw)
	return clone.DirtyPages()
}
