package blueprint

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/command"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/node/snapshot"
	"github.com/warren-sandbox/warren/node/stepcache"
)

// stepLimit ends a command that would otherwise hold a machine for ever.
const stepLimit = 2 * time.Hour

// Builder builds blueprints, and caches their steps.
type Builder struct {
	Cache     *stepcache.Cache
	Sandboxes *reconcile.Reconciler
	Snapshots *snapshot.Store
	Captures  *capture.Store
	Ledger    *capacity.Ledger
}

// Build returns a staged capture of the blueprint's machine, ready. It leaves
// nothing else behind but the results of its steps.
func (b *Builder) Build(ctx context.Context, p *Plan, j Job) (*capture.Capture, error) {
	built, err := b.build(ctx, p, j)
	if ctx.Err() == nil && p.goWithoutPackages(err) {
		fmt.Fprintln(j.Log, "starting again, without installing anything")
		return b.build(ctx, p, j)
	}
	return built, err
}

func (b *Builder) build(ctx context.Context, p *Plan, j Job) (*capture.Capture, error) {
	image, release, err := b.Snapshots.Image(ctx, j.Base)
	if err != nil {
		return nil, err
	}
	defer release()
	keys := p.keys(j)
	needed := b.Cache.Pin(keys...)
	defer needed.Release()

	var disk *capture.Capture
	done := p.reusable(j)
	for ; done > 0; done-- {
		disk = b.Cache.Recall(ctx, keys[done])
		if disk != nil {
			break
		}
	}
	if disk != nil {
		b.Cache.Claim(keys[done], j.Sandbox.CreatedBy, j.Base.Image)
	}
	needed.ReleaseBefore(done)
	for i := range done {
		fmt.Fprintf(j.Log, "%s (reused)\n", p.heading(i))
	}
	if disk == nil {
		if disk, err = b.Snapshots.Capture(ctx, j.Base, false); err != nil {
			return nil, err
		}
	}
	if done < len(p.steps) {
		if disk, err = b.runSteps(ctx, p, j, image.RootDisk, disk, done, needed); err != nil {
			return nil, err
		}
	}

	// A second boot leaves out whatever the steps left running, as reusing them would.
	fmt.Fprintln(j.Log, "booting")
	m, err := b.boot(ctx, j, j.Sandbox.RunConfig, image.RootDisk, disk)
	if err != nil {
		return nil, err
	}
	defer m.Discard()
	ctx, cancel := m.While(ctx)
	defer cancel()
	if err := start(ctx, m.Agent(), p.startup, j.Sandbox.RunConfig, j.Log); err != nil {
		return nil, err
	}
	fmt.Fprintln(j.Log, "capturing")
	return m.Capture(ctx, capture.Final)
}

func (b *Builder) boot(ctx context.Context, j Job, run warren.RunConfig, root string, disk *capture.Capture) (*reconcile.PendingVM, error) {
	sb := j.Sandbox
	sb.ID, sb.RunConfig = uuid.NewString(), run
	m, err := b.Sandboxes.StartPending(ctx, sb, root, disk)
	if err == nil {
		m.Connect()
	}
	return m, err
}

func (p *Plan) heading(i int) string {
	return fmt.Sprintf("step %d/%d: %s", i+1, len(p.steps), p.steps[i].title)
}

// runSteps runs all but the steps that are done, and returns the disk that the last leaves.
func (b *Builder) runSteps(
	ctx context.Context, p *Plan, j Job, root string, disk *capture.Capture, done int, needed *stepcache.Pins,
) (*capture.Capture, error) {
	run, keys := p.settings(j), p.keys(j)
	m, err := b.boot(ctx, j, run, root, disk)
	if err != nil {
		return nil, err
	}
	defer m.Discard()
	ctx, cancel := m.While(ctx)
	defer cancel()
	for i := done; i < len(p.steps); i++ {
		fmt.Fprintln(j.Log, p.heading(i))
		if err := p.steps[i].do(ctx, m, run, j.Log); err != nil {
			return nil, p.steps[i].blame(failed(ctx, p.heading(i), err))
		}
		if disk, err = m.Capture(ctx, capture.DiskOnly); err == nil {
			disk, err = b.Cache.Remember(ctx, keys[i+1], disk, i >= p.reusable(j))
		}
		if err != nil {
			return nil, fmt.Errorf("keep the result of %s: %w", p.heading(i), b.Ledger.Explain(err))
		}
		b.Cache.Claim(keys[i+1], j.Sandbox.CreatedBy, j.Base.Image)
		needed.ReleaseBefore(i + 1)
		b.Cache.Charge(ctx)
	}
	return disk, nil
}

// do syncs nothing, since the capture after the step does.
func (s step) do(ctx context.Context, m *reconcile.PendingVM, run warren.RunConfig, log io.Writer) error {
	if s.instruction != nil {
		return s.instruction.do(ctx, m.Agent(), log)
	}
	for _, f := range s.files {
		if _, err := m.Agent().UploadUnsynced(ctx, f.path, f.mode, run, io.NewSectionReader(f.content, 0, f.content.Size())); err != nil {
			return err
		}
	}
	if s.run == "" {
		return nil
	}
	// As in a script with set -e, a line that fails ends the step.
	return command.Run(ctx, m.Agent(), shell("set -e\n"+s.run, run, stepLimit), log)
}

// failed blames a part of the blueprint, unless the build was cut short.
func failed(ctx context.Context, what string, err error) error {
	if ctx.Err() != nil {
		return fmt.Errorf("%s: %w", what, context.Cause(ctx))
	}
	return warren.Errorf(warren.ErrBootFailed, "%s: %v", what, err)
}
