package template

import (
	"context"
	"os"
	"strings"
	"time"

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
