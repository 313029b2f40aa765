package reconcile

import (
	"context"
	"errors"
	"os"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/phase"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/template"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

// maxSilences is how many clones in a row may fail to answer before their template is built again.
const maxSilences = 3

// start gives a sandbox its machine, or reports that it can't.
func (w *worker) start(sb sandbox.Record) error {
	ctx, cancel := w.untilOvertaken(sb)
	defer cancel()
	w.phases = phase.Since(sb.UpdatedAt)
	w.phases.End("admission")
	m, err := w.boot(phase.Watch(ctx, w.phases.End), sb)
	if err == nil {
		w.attach(m, sb.Epoch)
		w.expectMounts(sb)
		w.runStartCommand(ctx, sb)
		return nil
	}
	w.cfg.Capacity.Release(w.id)
	w.readVersions = nil
	w.removeVolumes(sb, !sb.Contents.UnsavedVolumes)
	if !sb.Contents.Disk {
		_ = os.Remove(w.disk())
	}
	if ctx.Err() != nil {
		return nil
	}
	if errors.Is(err, catalog.ErrNoQuorum) {
		return err
	}
	return w.reportStartFailed(sb, err)
}

// reportStarted commits that the sandbox is ready, and logs where the time went.
func (w *worker) reportStarted(sb sandbox.Record) error {
	// A pause that was called off must not be blamed on an earlier one's failure.
	w.locked(func() { w.failure = nil })
	err := w.report(sb, sandbox.Started{ReadVersions: w.readVersions})
	if err == nil && w.phases != nil {
		w.phases.End("commit")
		w.log.Info("the sandbox is ready", w.phases.Phases()...)
		w.phases = nil
	}
	return err
}

func (w *worker) reportStartFailed(sb sandbox.Record, err error) error {
	err = w.cfg.Capacity.Explain(err)
	w.locked(func() { w.failure = err })
	w.log.Warn("the sandbox failed to start", "error", err)
	return w.report(sb, sandbox.StartFailed{Why: err.Error()})
}

// boot starts a machine from the best that the sandbox has: its saved memory, its own disk, or its snapshot.
func (w *worker) boot(ctx context.Context, sb sandbox.Record) (machine.Machine, error) {
	if sb.Paused() {
		return w.resume(ctx, sb)
	}
	if err := w.cfg.Capacity.Admit(w.id, sb.Shape); err != nil {
		return nil, err
	}
	snapshot, image, err := w.origin(ctx, sb)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(w.dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.RemoveAll(w.saved()); err != nil {
		return nil, err
	}
	w.unmark(frozenMark)
	if err := w.attachVolumes(ctx, sb); err != nil {
		return nil, err
	}
	if sb.Contents.Disk {
		return w.bootOwnDisk(ctx, sb, image)
	}
	return w.bootSnapshot(ctx, sb, snapshot, image)
}

func (w *worker) bootOwnDisk(ctx context.Context, sb sandbox.Record, image images.Image) (machine.Machine, error) {
	w.note("booting from the sandbox's disk")
	if err := w.unshareDisk(ctx, sb); err != nil {
		return nil, err
	}
	if err := cowfs.ReadyDisk(w.disk(), sb.FSCapacityBytes); err != nil {
		return nil, warren.Errorf(warren.ErrBootFailed, "open the sandbox's disk: %w", err)
	}
	return w.launch(ctx, sb, w.spec(sb, image.RootDisk), w.up(sb))
}

func (w *worker) bootSnapshot(ctx context.Context, sb sandbox.Record, s catalog.Snapshot, image images.Image) (machine.Machine, error) {
	// What a restore has replaced makes room for the new disk.
	if err := os.RemoveAll(w.disk()); err != nil {
		return nil, err
	}
	from, err := w.cfg.Snapshots.Capture(ctx, s, takesMemoryOf(sb, s))
	switch {
	case err != nil:
		return nil, err
	case from != nil && from.Memory != nil:
		w.note("restoring a snapshot")
		return w.cloneCapture(ctx, sb, from, w.up(sb))
	case sb.ColdBoot:
		return w.coldBoot(ctx, sb, image.RootDisk, from)
	}
	recipe := template.Recipe{SnapshotID: sb.SnapshotID, Tenant: w.parent.tenantOf(sb), Image: image, Shape: sb.Shape, Disk: from.Disk()}
	recipe, hasTemplate := w.cfg.Templates.Choose(recipe)
	if !hasTemplate {
		return w.coldBoot(ctx, sb, image.RootDisk, from)
	}
	w.note("restoring a template")
	return w.cloneTemplate(ctx, sb, image.RootDisk, w.cfg.Templates.ChooseWithVolumes(recipe, devicesOf(sb)))
}

// takesMemoryOf reports whether a sandbox can start from its snapshot's memory. One that has been resized since can't.
func takesMemoryOf(sb sandbox.Record, snapshot catalog.Snapshot) bool {
	return !sb.ColdBoot && snapshot.MemoryShape() == sb.Shape
}

// coldBoot boots on a clone of a capture's disk, or with no capture on a new one.
func (w *worker) coldBoot(ctx context.Context, sb sandbox.Record, root string, from *capture.Capture) (machine.Machine, error) {
	if err := w.cfg.Capacity.Admit(w.id, sb.Shape); err != nil {
		return nil, err
	}
	w.note("booting")
	return w.launchOnNewDisk(ctx, sb, w.spec(sb, root), w.up(sb), func(path string) error {
		return w.cfg.Captures.DiskFrom(ctx, from.Disk(), path, sb.FSCapacityBytes)
	})
}

// cloneCapture starts a clone of a capture that holds memory, at the size that it had.
func (w *worker) cloneCapture(ctx context.Context, sb sandbox.Record, from *capture.Capture, up upFunc) (machine.Machine, error) {
	spec := w.spec(sb, from.Root())
	spec.Origin = vmm.Clone
	spec.Template = from.Dir
	spec.Saved = &from.Memory.Saved
	spec.Shape = from.Memory.Shape
	if err := w.cfg.Capacity.Admit(w.id, spec.Shape); err != nil {
		return nil, err
	}
	if err := copyNames(from.Dir, w.dir); err != nil {
		return nil, err
	}
	if err := w.takeVolumes(ctx, sb, from); err != nil {
		return nil, err
	}
	return w.launchOnNewDisk(ctx, sb, spec, up, func(path string) error { return w.cfg.Captures.Clone(ctx, from.Disk(), path) })
}

// cloneTemplate tries a second time, with a new template, if the first may be damaged.
func (w *worker) cloneTemplate(ctx context.Context, sb sandbox.Record, root string, recipe template.Recipe) (machine.Machine, error) {
	spec := w.spec(sb, root)
	spec.Origin = vmm.Clone
	spec.Blank = recipe.Blank()
	spec.BlankPackBytes = recipe.PackBytes
	spec.TemplateHasVolumes = len(recipe.Volumes) > 0
	for retried := false; ; retried = true {
		t, release, err := w.cfg.Templates.Get(ctx, recipe)
		if err != nil {
			return nil, err
		}
		spec.Template = t.Dir
		m, err := w.launchOnNewDisk(ctx, sb, spec, w.up(sb), func(path string) error { return w.cfg.Captures.Clone(ctx, t.Disk, path) })
		release()
		if err == nil {
			t.Silences.Store(0)
			return m, nil
		}
		refusal, _ := errors.AsType[*wire.Error](err)
		isOfVolume := refusal != nil && refusal.Code == wire.CodeMountFailed
		if retried || isOfVolume || ctx.Err() != nil || errors.Is(w.cfg.Capacity.Explain(err), warren.ErrNoCapacity) {
			return nil, err
		}
		if errors.Is(err, boot.ErrSilent) {
			// A loaded host can keep one guest from answering, and that says little of the template.
			silences := t.Silences.Add(1)
			if silences < maxSilences {
				return nil, err
			}
		}
		if recipe.Blank() {
			return w.bootInPlaceOf(ctx, sb, root, t, err)
		}
		w.log.Warn("building the template again", "error", err)
		w.cfg.Templates.Evict(func(other *template.Template) bool { return other == t })
	}
}

// bootInPlaceOf boots an image whose clone of a blank template has failed. All its owner's
// images need that template, so it is dropped only if the boot shows that the image is not to blame.
func (w *worker) bootInPlaceOf(
	ctx context.Context, sb sandbox.Record, root string, blank *template.Template, cause error,
) (machine.Machine, error) {
	w.log.Warn("booting, since a clone of the blank template failed", "error", cause)
	m, err := w.coldBoot(ctx, sb, root, nil)
	if err == nil {
		w.cfg.Templates.Evict(func(other *template.Template) bool { return other == blank })
	}
	return m, err
}

// root returns the disk of a sandbox's image, which its record or its machine keeps on the node.
func (w *worker) root(ctx context.Context, sb sandbox.Record) (string, error) {
	if w.machine != nil && w.machine.PackedRoot() != "" {
		return w.machine.PackedRoot(), nil
	}
	_, image, err := w.origin(ctx, sb)
	return image.RootDisk, err
}

func (w *worker) origin(ctx context.Context, sb sandbox.Record) (catalog.Snapshot, images.Image, error) {
	snapshot, err := w.cfg.Catalog.Snapshot(sb.SnapshotID)
	if err != nil {
		return snapshot, images.Image{}, err
	}
	image, release, err := w.cfg.Snapshots.Image(ctx, snapshot)
	if err == nil {
		release()
	}
	return snapshot, image, err
}
