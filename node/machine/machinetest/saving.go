package machinetest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
)

// copyMemory returns the paused machine's memory, under a new id.
func (m *handle) copyMemory(ctx context.Context, point string) (region []byte, err error) {
	err = m.request(ctx, point, func() error {
		if !m.vm.paused {
			err := errors.New("a machine's memory was saved while it ran")
			m.process.computer.hooks.Misused(err)
			return err
		}
		saved := m.vm.memory
		saved.ID = serials.Add(1)
		region, err = encodeRegion(saved)
		return err
	})
	return region, err
}

func (m *handle) SaveTemplate(ctx context.Context, dir string) error {
	if err := m.Pause(ctx); err != nil {
		return err
	}
	region, err := m.copyMemory(ctx, "machine.SaveTemplate")
	if err != nil {
		return err
	}
	m.vm.Kill()
	if err := writeDevices(dir); err != nil {
		return err
	}
	return newMemoryFile(filepath.Join(dir, vmm.MemoryFile), m.Shape().MemBytes, region)
}

func (m *handle) DirtyPages() (cowfs.Diff, error) { return cowfs.Diff{{Length: regionBytes}}, nil }

func (m *handle) BeginSaving(dir string) (machine.Saving, error) {
	if err := m.process.pass("machine.BeginSaving", m.vm); err != nil {
		return nil, err
	}
	return &saving{machine: m, dir: dir, saved: m.Saved()}, nil
}

// saving is a [machine.Saving]. Its diff is always the whole of the region that is used.
type saving struct {
	machine *handle
	dir     string
	saved   vmm.Saved
	region  []byte
}

func (s *saving) Copy(ctx context.Context, room func(int64) error) error {
	region, err := s.machine.copyMemory(ctx, "saving.Copy")
	if err != nil {
		return err
	}
	s.region = region
	s.saved.Diff = cowfs.Diff{{Length: regionBytes}}
	return room(regionBytes)
}

func (s *saving) Share(ctx context.Context, room func(int64, ...string) error) error {
	return s.Copy(ctx, func(bytes int64) error { return room(bytes) })
}

// The region is less than a block, so there is none to discard.
func (s *saving) DirtyBlocks() wire.Blocks                   { return nil }
func (s *saving) Discard(context.Context, wire.Blocks) error { return nil }
func (s *saving) DirtyBytes() int64                          { return regionBytes }

func (s *saving) Finish(ctx context.Context) error {
	m := s.machine
	if err := m.process.pass("saving.Finish", m.vm); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(s.dir, vmm.DiffFile), s.region, 0o444); err != nil {
		return err
	}
	for _, name := range []string{vmm.KernelFile, vmm.InitramfsFile, vmm.MemoryFile} {
		if err := cowfs.Link(ctx, filepath.Join(m.dir, workDir, name), filepath.Join(s.dir, name)); err != nil {
			return err
		}
	}
	return writeDevices(s.dir)
}

func (s *saving) Result() (vmm.Saved, time.Duration) { return s.saved, 0 }
func (s *saving) Close()                             {}
