package qualify

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor"
)

const (
	// maxCloneBytes is far more than a new clone writes, and less than its template holds.
	maxCloneBytes = 48 << 20
	// rest is how long a capture lies before it is restored, to show a clock that runs on.
	rest = 2 * time.Second
	// reportWait is twice the delay with which a guest's kernel reports free pages, and a little more.
	reportWait = 5 * time.Second
)

func (r *rig) bootTemplate(
	ctx context.Context, methods cloudhypervisor.Methods, device vmm.RootDevice,
) (t saved, hasGenerationID bool, err error) {
	t = saved{dir: r.newPath("template-"), device: device, files: newContents()}
	if err := r.use(methods, device); err != nil {
		return t, false, err
	}
	if err := os.Mkdir(t.dir, 0o700); err != nil {
		return t, false, err
	}
	if err := cowfs.NewDisk(ctx, t.disk(), shape.FSCapacityBytes); err != nil {
		return t, false, err
	}
	g, err := r.up(ctx, vmm.Spec{Origin: vmm.TemplateBoot, Disk: t.disk()})
	if err != nil {
		return t, false, step("boot a guest", err)
	}
	defer g.end(ctx)
	if err := g.write(ctx, t.files); err != nil {
		return t, false, step("write files in a guest", err)
	}
	hasGenerationID = methods.GenerationID && g.hasGenerationID(ctx)
	err = g.freeze(ctx)
	if err == nil {
		err = g.SaveTemplate(ctx, t.dir)
	}
	return t, hasGenerationID, step("save a template", err)
}

func (g *guest) freeze(ctx context.Context) error {
	return g.call(ctx, func(ctx context.Context) error { return g.agent.Freeze(ctx, wire.Never) })
}

// cloneAndCapture returns a capture that has been seen to restore. Its guest holds that much ballast.
func (r *rig) cloneAndCapture(ctx context.Context, methods cloudhypervisor.Methods, template saved, ballast int) (c saved, err error) {
	if err := r.use(methods, template.device); err != nil {
		return c, err
	}
	parent, err := r.clone(ctx, template)
	if err != nil {
		return c, step("clone a template", err)
	}
	defer parent.end(ctx)
	if err := parent.checkShared(); err != nil {
		return c, step("clone a template", err)
	}
	if err := parent.check(ctx, template.files); err != nil {
		return c, step("clone a template", err)
	}

	c = saved{dir: r.newPath("capture-"), device: template.device, files: newContents()}
	began := time.Now()
	if err := parent.write(ctx, c.files); err != nil {
		return c, step("write files in a clone", err)
	}
	if err := parent.upload(ctx, ballastFile, make([]byte, ballast)); err != nil {
		return c, step("write files in a clone", err)
	}
	c.filled = time.Since(began)
	if err := r.checkSibling(ctx, template); err != nil {
		return c, step("keep two clones apart", err)
	}

	began = time.Now()
	uptime, err := parent.uptime(ctx)
	if err != nil {
		return c, step("read a guest's clock", err)
	}
	paused, err := parent.capture(ctx, &c)
	if err != nil {
		return c, step("capture a machine", err)
	}
	if err := parent.check(ctx, c.files); err != nil {
		return c, step("run a machine on after its capture", err)
	}
	parent.end(ctx)
	if err := vmm.Sleep(ctx, time.Until(paused.Add(rest))); err != nil {
		return c, err
	}
	return c, step("restore a capture", r.checkRestore(ctx, c, uptime+paused.Sub(began)))
}

// checkShared catches a build that falls back to copying, and says nothing.
func (g *guest) checkShared() error {
	usage, err := g.Usage()
	if err == nil && usage.MemBytes > maxCloneBytes {
		return fmt.Errorf("the clone has %d MiB of its own, so it doesn't share its template's memory", usage.MemBytes>>20)
	}
	return err
}

// checkSibling checks that a further clone has nothing of what the first has written.
func (r *rig) checkSibling(ctx context.Context, template saved) error {
	sibling, err := r.clone(ctx, template)
	if err != nil {
		return err
	}
	defer sibling.end(ctx)
	return sibling.check(ctx, template.files)
}

// capture saves the guest in c, and returns when it was paused. The guest runs on.
func (g *guest) capture(ctx context.Context, c *saved) (paused time.Time, err error) {
	saving, err := g.BeginSaving(c.dir)
	if err != nil {
		return paused, err
	}
	defer saving.Close()
	if err := os.Mkdir(c.dir, 0o700); err != nil {
		return paused, err
	}
	if err := g.freeze(ctx); err != nil {
		return paused, err
	}
	if err := g.Pause(ctx); err != nil {
		return paused, err
	}
	paused = time.Now()
	if err := saving.Copy(ctx, func(int64) error { return nil }); err != nil {
		return paused, err
	}
	memory, _ := saving.Result()
	c.memory = &memory
	if err := cowfs.Clone(ctx, g.disk, c.disk()); err != nil {
		return paused, err
	}
	if err := g.Resume(ctx); err != nil {
		return paused, err
	}
	if err := saving.Finish(ctx); err != nil {
		return paused, err
	}
	return paused, g.call(ctx, g.agent.Thaw)
}

// checkRestore is given the most that the guest's clock can have said when it was saved.
func (r *rig) checkRestore(ctx context.Context, c saved, savedAt time.Duration) error {
	began := time.Now()
	child, err := r.clone(ctx, c)
	if err != nil {
		return err
	}
	defer child.end(ctx)
	uptime, err := child.uptime(ctx)
	if err != nil {
		return err
	}
	if ahead := uptime - savedAt - time.Since(began); ahead > rest/2 {
		return fmt.Errorf("the guest's clock ran on for %s while it was saved", ahead.Round(time.Millisecond))
	}
	return child.check(ctx, c.files)
}

// checkReclaim checks that a clone gives its ballast back, and nothing else.
func (r *rig) checkReclaim(ctx context.Context, methods cloudhypervisor.Methods, c saved) error {
	if err := r.use(methods, c.device); err != nil {
		return err
	}
	g, err := r.clone(ctx, c)
	if err != nil {
		return err
	}
	defer g.end(ctx)
	held, err := g.Usage()
	if err != nil {
		return err
	}
	if err := g.upload(ctx, ballastFile, nil); err != nil {
		return err
	}
	ctx, stop := g.While(ctx)
	defer stop()
	for deadline := time.Now().Add(max(reportWait, c.filled/4)); time.Now().Before(deadline); {
		now, err := g.Usage()
		if err != nil {
			return err
		}
		if held.MemBytes-now.MemBytes > ballastBytes/2 {
			return g.check(ctx, c.files)
		}
		if err := vmm.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return errors.New("the machine kept what its guest freed")
}
