package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/template"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/volume"
	"github.com/warren-sandbox/warren/sandbox"
)

// A sandbox's directory has a disk for each of its volumes: a name of the version that it reads, or its own copy to write.
// Every machine gets new ones. While the record has UnsavedVolumes, the copies there are the latest of what it has written.

func (w *worker) volumeDisk(i int) string { return w.path(vmm.VolumeFile(i)) }

// volumesOf describes a sandbox's volumes to its hypervisor and to its guest.
func volumesOf(sb sandbox.Record) (devices []vmm.Volume, mounts []wire.Volume) {
	for _, v := range sb.Volumes {
		devices = append(devices, vmm.Volume{ReadOnly: v.ReadOnly})
		mounts = append(mounts, wire.Volume{Path: v.MountPath, ReadOnly: v.ReadOnly})
	}
	return devices, mounts
}

func devicesOf(sb sandbox.Record) (devices []template.VolumeDevice) {
	for _, v := range sb.Volumes {
		devices = append(devices, template.VolumeDevice{SizeBytes: v.SizeBytes, ReadOnly: v.ReadOnly})
	}
	return devices
}

// attachVolumes readies the disks for a machine that is to mount the volumes' current versions.
func (w *worker) attachVolumes(ctx context.Context, sb sandbox.Record) error {
	if len(sb.Volumes) == 0 {
		return nil
	}
	w.readVersions = new([warren.MaxVolumes]string)
	for i, v := range sb.Volumes {
		digest, err := w.cfg.Volumes.Attach(ctx, v.VolumeID, w.volumeDisk(i), v.ReadOnly)
		if err != nil {
			return err
		}
		if v.ReadOnly {
			w.readVersions[i] = digest
		}
	}
	return w.beginWriting(sb)
}

// takeVolumes readies the disks for a clone of a capture, whose memory has them mounted.
func (w *worker) takeVolumes(ctx context.Context, sb sandbox.Record, from *capture.Capture) error {
	if len(from.Volumes()) == 0 {
		return nil
	}
	for i, v := range from.Volumes() {
		source := filepath.Join(from.Dir, vmm.VolumeFile(i))
		err := volume.Replace(w.volumeDisk(i), func(staged string) error {
			if v.ReadOnly {
				return cowfs.Link(ctx, source, staged)
			}
			if err := w.cfg.Captures.Clone(ctx, source, staged); err != nil {
				return err
			}
			return durable.Sync(staged)
		})
		if err != nil {
			return fmt.Errorf("clone a volume: %w", err)
		}
	}
	return w.beginWriting(sb)
}

// beginWriting makes sure that a crash leaves the sandbox's copies, and nothing that says that they are clean.
func (w *worker) beginWriting(sb sandbox.Record) error {
	if !sb.WritesVolumes() {
		return nil
	}
	if err := os.RemoveAll(w.path(cleanMark)); err != nil {
		return err
	}
	return syncAll(w.dir, w.cfg.Dir)
}

// unpackVolumes replaces the sandbox's copies with those of a replica, which may have none.
func (w *worker) unpackVolumes(ctx context.Context, sb sandbox.Record, from *capture.Capture) error {
	w.removeVolumes(sb, true)
	for i, v := range from.Volumes() {
		if v.ReadOnly || !sb.Contents.UnsavedVolumes {
			continue
		}
		if err := cowfs.Link(ctx, filepath.Join(from.Dir, vmm.VolumeFile(i)), w.volumeDisk(i)); err != nil {
			return err
		}
	}
	return nil
}

// removeVolumes removes the disks that the sandbox only reads, and with copies the rest too.
func (w *worker) removeVolumes(sb sandbox.Record, copies bool) {
	for i, v := range sb.Volumes {
		if v.ReadOnly || copies {
			_ = os.Remove(w.volumeDisk(i))
		}
	}
}

// saveVolumes makes the copies of a sandbox that has no machine the newest versions of its volumes.
func (w *worker) saveVolumes(sb sandbox.Record) error {
	ctx, cancel := w.while(func(now sandbox.Record) bool { return now.Contents.UnsavedVolumes && w.parent.owns(now) })
	defer cancel()
	if sb.Deleting() {
		// On a full disk, the save needs their room.
		_ = os.RemoveAll(w.saved())
		_ = os.Remove(w.disk())
	}
	for i, v := range sb.Volumes {
		if v.ReadOnly || !w.hasToSave(sb, i) {
			continue
		}
		err := w.cfg.Volumes.Save(ctx, volume.Written{VolumeID: v.VolumeID, Disk: w.volumeDisk(i), By: writerOf(sb), Clean: w.has(cleanMark)})
		if ctx.Err() != nil || w.cfg.Catalog.PeekSandbox(w.id).Epoch != sb.Epoch {
			return nil
		}
		if err != nil {
			reportErr := w.report(sb, sandbox.SaveFailed(err))
			return errors.Join(err, reportErr)
		}
	}
	if err := w.report(sb, sandbox.VolumesSaved{}); err != nil {
		return err
	}
	if !w.cfg.Catalog.PeekSandbox(w.id).Contents.UnsavedVolumes {
		w.removeVolumes(sb, true)
	}
	return nil
}

func writerOf(sb sandbox.Record) catalog.Writer {
	return catalog.Writer{SandboxID: sb.ID, Epoch: sb.Epoch}
}

// hasToSave is false for a copy that is gone, or that a failover has taken back to before the volume's last save.
func (w *worker) hasToSave(sb sandbox.Record, i int) bool {
	if _, err := os.Stat(w.volumeDisk(i)); os.IsNotExist(err) {
		return false
	}
	v, _ := w.cfg.Catalog.Volume(sb.Volumes[i].VolumeID)
	current, _ := w.cfg.Catalog.CurrentVersion(v)
	return !sb.InSync() || !sb.Replicas[0].TakenAt.Before(current.SavedAt)
}

// SaveVolume returns once a volume has all that its writer, which is a sandbox of this node's, had written to it.
func (r *Reconciler) SaveVolume(ctx context.Context, sandboxID, volumeID string) error {
	done := make(chan error, 1)
	asked := time.Now()
	r.mu.Lock()
	w := r.workerLocked(sandboxID)
	w.captures = append(w.captures, func(sb sandbox.Record) {
		if ctx.Err() == nil {
			done <- w.saveWhileRunning(ctx, sb, volumeID, asked)
		}
	})
	w.wake()
	r.mu.Unlock()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-w.gone:
	}
	if err := r.whyGone(sandboxID, "saved"); !errors.Is(err, warren.ErrNotFound) {
		return err
	}
	// Its delete has saved it.
	return nil
}

// saveWhileRunning has nothing to do for a sandbox with no machine, since an earlier step has saved its volumes.
func (w *worker) saveWhileRunning(ctx context.Context, sb sandbox.Record, volumeID string, asked time.Time) error {
	i := sb.PositionOf(volumeID)
	// Requests that waited together share one save.
	if w.machine == nil || i < 0 || w.savesBegan[i].After(asked) {
		return nil
	}
	began := time.Now()
	if sb.HasFailover() && !w.cfg.Leased() {
		return ErrCutOff
	}
	disk := w.path("volume.saving")
	if err := os.RemoveAll(disk); err != nil {
		return err
	}
	defer os.Remove(disk)
	generation, changed, err := w.copyIfChanged(ctx, i, disk)
	w.thaw()
	if err != nil || !changed {
		return err
	}
	if err := w.cfg.Volumes.Save(ctx, volume.Written{VolumeID: volumeID, Disk: disk, By: writerOf(sb), Clean: true}); err != nil {
		return err
	}
	w.savedGenerations[i] = generation
	w.savesBegan[i] = began
	return nil
}

// copyIfChanged copies a volume's disk, unless that is as it was last saved. It leaves the machine for [worker.thaw].
func (w *worker) copyIfChanged(ctx context.Context, i int, to string) (generation uint64, changed bool, _ error) {
	ctx, cancel := w.machine.While(ctx)
	defer cancel()
	if err := w.freeze(ctx, shutdownWait); err != nil {
		return 0, false, err
	}
	generations, err := w.agent.Generations(ctx)
	if err != nil || generations[i] == w.savedGenerations[i] {
		return 0, false, err
	}
	if err := w.machine.Pause(ctx); err != nil {
		return 0, false, err
	}
	return generations[i], true, w.cfg.Captures.Clone(ctx, w.volumeDisk(i), to)
}
