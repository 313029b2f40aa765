package control

import (
	"cmp"
	"context"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

// Restore replaces a sandbox's disk and memory with a snapshot's, and returns
// it ready. A restore that fails leaves the sandbox as it was.
func (l *Lifecycle) Restore(ctx context.Context, caller Caller, ref, snapshotRef string, restoreMemory *bool) (warren.Sandbox, error) {
	sb, err := l.sandboxFinder.findOwn(caller, ref)
	if err != nil {
		return warren.Sandbox{}, err
	}
	snapshot, err := l.snapshotFinder.findUsable(caller, snapshotRef)
	if err := cmp.Or(err, checkRestoreMemory(snapshot, restoreMemory)); err != nil {
		return warren.Sandbox{}, err
	}
	cold := isFalse(restoreMemory)
	move := func(sb *sandbox.Record) error {
		old, err := l.catalog.Snapshot(sb.SnapshotID)
		if err != nil {
			return err
		}
		sb.RunConfig = snapshot.RunConfig.With(sb.OwnRunConfig(old.RunConfig))
		if sb.StartupCommand.Equal(old.StartupCommand) {
			sb.StartupCommand = snapshot.StartupCommand
		}
		sb.SnapshotID = snapshot.ID
		sb.ColdBoot = cold
		if sb.Mounts != nil {
			// The snapshot's cache may have files that are older than the bucket's.
			sb.Mounts.CacheID = newCacheID()
		}
		if shape := snapshot.MemoryShape(); shape != (warren.Shape{}) && !cold {
			if sb.VCPUs != shape.VCPUs {
				sb.CPUMillicores = snapshot.CPUMillicores
			}
			sb.Shape = shape
		} else if snapshot.CreatedBy != systemUser {
			sb.FSCapacityBytes = max(sb.FSCapacityBytes, snapshot.FSCapacityBytes)
		}
		if snapshot.Sensitive && !old.Sensitive {
			err = l.egress.CheckRuleOfTwo(*sb)
		}
		// A sandbox can go back to what it was itself.
		if snapshot.SourceSandboxID != sb.ID || !l.egress.UsesApprovals(*sb) {
			err = cmp.Or(err, checkGuard(caller, snapshot, sb.ProxyConfig))
		}
		return cmp.Or(err, checkRunConfig(sb.RunConfig))
	}

	trial := sb
	trial.Mounts = catalog.CloneMounts(sb.Mounts)
	if err := move(&trial); err != nil {
		return warren.Sandbox{}, err
	}
	err = l.node.Fits(trial.Shape)
	if err == nil && !cold {
		err = l.node.PrepareFor(ctx, sb.CreatedBy, snapshot, trial.Shape)
	}
	if err == nil {
		err = l.node.Check(ctx, snapshot, !cold)
	}
	if err == nil {
		err = l.readyStorageForRestore(ctx, sb)
	}
	if err == nil {
		err = l.node.Restore(ctx, sb.ID, func(sb sandbox.Record) (sandbox.Restore, error) {
			err := move(&sb)
			return sandbox.Restore{Spec: sb.Spec, By: caller.User}, err
		})
	}
	if err != nil {
		return warren.Sandbox{}, err
	}
	restored, err := l.owners.wait(ctx, sb.ID)
	if restored.Phase == sandbox.Failed {
		// This class tells clients not to take it for a refusal.
		err = warren.Errorf(warren.ErrBootFailed,
			"sandbox %q was rolled back, and then failed to start: %v; its next start is from the snapshot", restored.Name, err)
	}
	return l.views.show(restored), err
}

// readyStorageForRestore keeps what a restore would otherwise take from a sandbox's buckets and volumes: its cache, and its mark.
func (l *Lifecycle) readyStorageForRestore(ctx context.Context, sb sandbox.Record) error {
	if sb.Contents.UnsentWrites {
		if err := l.node.WriteBack(ctx, sb.ID, false); err != nil {
			return warren.Errorf(warren.ErrConflict, "sandbox %q may have files that its buckets lack: %s", sb.Name, err.Error())
		}
	}
	for _, attached := range sb.Volumes {
		if attached.ReadOnly || !l.egress.Marked(sb) {
			continue
		}
		_, err := l.catalog.UpdateVolume(ctx, attached.VolumeID, func(v *catalog.Volume) error {
			v.Sensitive = true
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
