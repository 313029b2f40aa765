package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/template"
	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// helpersDir has a directory for each helper, with its machine's in it.
	helpersDir = "helpers"
	machineDir = "machine"
	// endWait is how long a helper has to shut down, and then to end.
	endWait = 2 * time.Minute
)

var helperShape = warren.Shape{VCPUs: 1, MemBytes: 256 << 20, FSCapacityBytes: 64 << 20}

// helper is a machine that has one volume, and no image, program or network. What a guest has
// written may take it over, so it is jailed like any other, and shares memory only with its user's.
type helper struct {
	store   *Store
	dir     string
	machine machine.Machine
	agent   *client.Client
}

// startHelper clones the user's blank template, and has it mount a disk. On error nothing is left.
func (s *Store) startHelper(ctx context.Context, v catalog.Volume, disk string, readOnly bool) (*helper, error) {
	dir, err := os.MkdirTemp(s.in(helpersDir), "")
	if err != nil {
		return nil, err
	}
	h := &helper{store: s, dir: dir}
	s.cfg.Capacity.Hold(dir, helperShape)
	if err := h.start(ctx, tenant.ID(v.CreatedBy), disk, readOnly); err != nil {
		destroyErr := h.destroy()
		return nil, errors.Join(fmt.Errorf("start a machine for the volume's files: %w", err), destroyErr)
	}
	return h, nil
}

func (h *helper) start(ctx context.Context, owner tenant.ID, disk string, readOnly bool) error {
	cfg := h.store.cfg
	blank, release, err := cfg.Templates.Get(ctx, template.Recipe{Tenant: owner, Shape: helperShape})
	if err != nil {
		return err
	}
	defer release()
	spec := vmm.Spec{
		Dir: filepath.Join(h.dir, machineDir), Origin: vmm.Clone, Template: blank.Dir, Blank: true, Shape: helperShape,
		Disk: filepath.Join(h.dir, vmm.DiskFile), Volumes: []vmm.Volume{{ReadOnly: readOnly}}, Console: consoleIn(h.dir),
	}
	if err := cfg.Captures.Clone(ctx, blank.Disk, spec.Disk); err != nil {
		return err
	}
	if err := os.Link(disk, filepath.Join(h.dir, vmm.VolumeFile(0))); err != nil {
		return err
	}
	spec, releaseFiles, err := cfg.Templates.Tenants.Isolate(ctx, owner, spec)
	if err != nil {
		return err
	}
	defer releaseFiles()
	if h.machine, err = cfg.Booter.UpFrozen(ctx, spec); err != nil {
		return err
	}
	h.agent = client.New(h.machine.Dial)
	return cfg.Booter.Identify(ctx, h.machine, wire.Identity{Volumes: []wire.Volume{{Path: "/volume", ReadOnly: readOnly}}})
}

func consoleIn(dir string) vmm.Console { return vmm.Console(filepath.Join(dir, "console.log")) }

// shutDown leaves the volume's disk clean.
func (h *helper) shutDown(ctx context.Context) error {
	running, cancel := h.machine.While(ctx)
	defer cancel()
	bounded, cancel := context.WithTimeout(running, endWait)
	defer cancel()
	return h.agent.Shutdown(bounded)
}

// destroy goes on even while the node closes.
func (h *helper) destroy() error {
	ctx, cancel := context.WithTimeout(context.Background(), endWait)
	defer cancel()
	if h.machine != nil {
		if err := h.machine.Destroy(ctx); err != nil {
			return err
		}
	}
	h.store.cfg.Capacity.Release(h.dir)
	return os.RemoveAll(h.dir)
}

// clearHelpers ends those that an earlier run of the node left.
func (s *Store) clearHelpers(ctx context.Context) error {
	if err := os.MkdirAll(s.in(helpersDir), 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(s.in(helpersDir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		h := &helper{store: s, dir: s.in(helpersDir, entry.Name())}
		if h.machine, err = s.cfg.Booter.Adopt(ctx, filepath.Join(h.dir, machineDir), consoleIn(h.dir)); err != nil {
			return err
		}
		if err := h.destroy(); err != nil {
			return err
		}
	}
	return nil
}
