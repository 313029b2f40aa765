package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/vmm"
)

// rootWork is what each clone does in turn. Each line prints "done" if it worked.
var rootWork = []struct{ name, line string }{
	{"a clone and its first command", "echo done"},
	{"Python with asyncio and json", "python3 -c 'import asyncio, json; print(\"done\")'"},
	{"reading /usr/bin", "tar -C /usr -c bin | wc -c >/dev/null && echo done"},
}

// rootCost is the time that one piece of work took, and the machine's own memory after it.
type rootCost struct {
	took   time.Duration
	memory int64
}

// measureRootDevice has clones on each root device do the same work by turns, with no node.
func measureRootDevice(ctx context.Context, r *rig, m *Measure) error {
	if err := r.canBoot(); err != nil {
		return err
	}
	a, err := assets.Load(r.AssetsDir)
	if err != nil {
		return err
	}
	devices := []vmm.RootDevice{vmm.RootPmem, vmm.RootBlock}
	var sides []func() ([]rootCost, error)
	for _, device := range devices {
		booter, root, err := booterOf(ctx, r, a)
		if err != nil {
			return err
		}
		defer booter.Close()
		booter.RootDevice = device
		template, err := saveTemplate(ctx, booter, root)
		if err != nil {
			return fmt.Errorf("make a template on %s: %w", device, err)
		}
		sides = append(sides, func() ([]rootCost, error) { return workInClone(ctx, booter, template) })
	}
	samples, err := inTurn(r.Rounds, sides...)
	if err != nil {
		return err
	}
	for step, work := range rootWork {
		for side, device := range devices {
			var (
				times  []time.Duration
				memory []float64
			)
			for _, costs := range samples[side] {
				times = append(times, costs[step].took)
				memory = append(memory, inMiB(costs[step].memory))
			}
			m.times(fmt.Sprintf("On %s: %s", device, work.name), times...)
			m.values(fmt.Sprintf("On %s: its own memory after that", device), mib, memory...)
		}
	}
	return nil
}

// saveTemplate does as a node does, and returns the spec of a clone.
func saveTemplate(ctx context.Context, booter booter, root string) (spec vmm.Spec, err error) {
	dir := filepath.Join(booter.Scope, "template")
	spec = vmm.Spec{
		Dir: filepath.Join(booter.Scope, "machine"), Origin: vmm.TemplateBoot, Root: root, Disk: filepath.Join(dir, vmm.DiskFile),
		Console: vmm.Console(dir + ".log"), Shape: warren.Shape{VCPUs: 1, MemBytes: 2 << 30, FSCapacityBytes: 1 << 30},
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return spec, err
	}
	if err := cowfs.NewDisk(ctx, spec.Disk, spec.Shape.FSCapacityBytes); err != nil {
		return spec, err
	}
	machine, err := booter.Up(ctx, spec, identity())
	if err != nil {
		return spec, err
	}
	defer func() { err = errors.Join(err, machine.Destroy(context.WithoutCancel(ctx))) }()
	agent := client.New(machine.Dial)
	boot.WarmUp(ctx, agent, warren.RunConfig{})
	if err := agent.Freeze(ctx, wire.Never); err != nil {
		return spec, err
	}
	spec.Origin = vmm.Clone
	spec.Template = dir
	return spec, machine.SaveTemplate(ctx, dir)
}

func workInClone(ctx context.Context, booter booter, spec vmm.Spec) (costs []rootCost, err error) {
	disk := spec.Dir + ".disk"
	if err := cowfs.Clone(ctx, spec.Disk, disk); err != nil {
		return nil, err
	}
	defer os.Remove(disk)
	spec.Disk = disk
	settle()
	began := time.Now()
	machine, err := booter.Up(ctx, spec, identity())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, machine.Destroy(context.WithoutCancel(ctx))) }()
	for _, work := range rootWork {
		said, err := runLine(ctx, client.New(machine.Dial), warren.RunConfig{}, "set -o pipefail; "+work.line)
		if err != nil {
			return nil, err
		}
		if said != "done\n" {
			return nil, fmt.Errorf("%s printed %.200q", work.name, said)
		}
		took := time.Since(began)
		usage, err := machine.Usage()
		if err != nil {
			return nil, err
		}
		costs = append(costs, rootCost{took: took, memory: usage.MemBytes})
		began = time.Now()
	}
	return costs, nil
}
