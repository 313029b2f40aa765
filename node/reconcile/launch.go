package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/internal/phase"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

// upFunc starts a machine, and waits for its guest.
type upFunc func(context.Context, vmm.Spec) (machine.Machine, error)

// up returns the usual one, which gives the guest the sandbox's identity and thaws it.
func (w *worker) up(sb sandbox.Record) upFunc {
	return func(ctx context.Context, spec vmm.Spec) (machine.Machine, error) {
		return w.cfg.Booter.Up(ctx, spec, w.identity(sb))
	}
}

// spec describes a machine that boots the sandbox's disk.
func (w *worker) spec(sb sandbox.Record, root string) vmm.Spec {
	volumes, _ := volumesOf(sb)
	return vmm.Spec{
		Volumes:       volumes,
		Dir:           filepath.Join(w.home, machinePrefix+strconv.FormatUint(sb.Epoch, 10)),
		Origin:        vmm.ColdBoot,
		Shape:         sb.Shape,
		CPUMillicores: sb.CPUMillicores,
		Root:          root,
		Disk:          w.disk(),
		Console:       consoleIn(w.home),
	}
}

// tenantOf says with which machines a sandbox's next one may share pages.
func (r *Reconciler) tenantOf(sb sandbox.Record) tenant.ID {
	// A blueprint's builder can be on a snapshot that has no record, which is not shared.
	snapshot, _ := r.cfg.Catalog.Snapshot(sb.SnapshotID)
	return r.cfg.Templates.Tenants.Of(sb.CreatedBy, snapshot)
}

// launch starts a machine on files that no other tenant maps. Every machine of a sandbox starts here.
func (w *worker) launch(ctx context.Context, sb sandbox.Record, spec vmm.Spec, up upFunc) (machine.Machine, error) {
	spec, release, err := w.cfg.Templates.Tenants.Isolate(ctx, w.parent.tenantOf(sb), spec)
	if err != nil {
		return nil, err
	}
	defer release()
	m, err := up(ctx, spec)
	if err != nil {
		return nil, err
	}
	if root := m.PackedRoot(); root != "" {
		if err := w.cfg.Captures.KeepContents(root); err != nil {
			return nil, errors.Join(err, w.destroyMachine(m))
		}
	}
	if spec.Saved != nil && m.Flaw() != "" {
		w.note("its memory was saved with the image on pmem, and %s; a boot from its disk gives it the node's present root device", m.Flaw())
	}
	return m, nil
}

// launchOnNewDisk has makeDisk make the sandbox's disk, and syncs that while the machine starts.
func (w *worker) launchOnNewDisk(
	ctx context.Context, sb sandbox.Record, spec vmm.Spec, up upFunc, makeDisk func(path string) error,
) (machine.Machine, error) {
	phase.End(ctx, "template")
	if err := w.replaceDisk(makeDisk, sb.Paused()); err != nil {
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
		synced <- syncAll(w.disk(), w.dir, w.cfg.Dir)
	}()
	m, err := w.launch(ctx, sb, spec, up)
	syncErr := <-synced
	if err == nil && syncErr != nil {
		return nil, errors.Join(syncErr, w.destroyMachine(m))
	}
	return m, err
}

// replaceDisk puts a new disk under the disk's name in one step. With sync, a crash leaves either the old one or all of the new.
func (w *worker) replaceDisk(makeDisk func(path string) error, sync bool) (err error) {
	staged := w.disk() + ".new"
	defer func() {
		if err != nil {
			_ = os.Remove(staged)
		}
	}()
	if err := os.RemoveAll(staged); err != nil {
		return err
	}
	if err := makeDisk(staged); err != nil {
		return err
	}
	if sync {
		if err := durable.Sync(staged); err != nil {
			return err
		}
	}
	return os.Rename(staged, w.disk())
}

func syncAll(paths ...string) error {
	for _, path := range paths {
		if err := durable.Sync(path); err != nil {
			return err
		}
	}
	return nil
}

// identity is what tells a sandbox's guest from the others of its template.
func (w *worker) identity(sb sandbox.Record) wire.Identity {
	var trust wire.Trust
	for _, name := range append(wire.BundleVariables(), wire.ExtraCAsVariable) {
		if bundle := sb.RunConfig.EnvVars[name]; filepath.IsAbs(bundle) && len(bundle) < 4096 {
			trust.Bundles = append(trust.Bundles, bundle)
		}
	}
	_, volumes := volumesOf(sb)
	return wire.Identity{
		Trust:     trust,
		Hostname:  sb.Hostname(),
		MachineID: sb.ID,
		Startup:   w.startupOf(sb),
		Run:       warren.RunConfig{User: sb.RunConfig.User, WorkDir: sb.RunConfig.WorkDir},
		Volumes:   volumes,
		Mounts:    mountsOf(sb),
	}
}
