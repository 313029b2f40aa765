package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// maxStateBytes bounds one file of a machine's saved state.
const maxStateBytes = 64 << 20

// MinAge is how long a booted machine runs before it is saved. Before Linux 6.7, KVM takes a restored TSC
// of under a second for an attempt to synchronize, and drops it. Each clone would then stall for its parent's age.
const MinAge = 1200 * time.Millisecond

// Mature waits until the machine is old enough to be saved.
func (m *Machine) Mature(ctx context.Context) error {
	if wait := time.Until(m.booted.Add(MinAge)); wait > 0 {
		return Sleep(ctx, wait)
	}
	return nil
}

// SaveTemplate ends a machine that came from a [TemplateBoot], and leaves its
// memory and state in dir, synced, for clones to start from. The machine can't
// go on, because it would change their memory. The caller still destroys it.
func (m *Machine) SaveTemplate(ctx context.Context, dir string) error {
	if err := m.Mature(ctx); err != nil {
		return err
	}
	state, err := m.mountState()
	if err != nil {
		return err
	}
	defer state.Close()
	if err := m.Pause(ctx); err != nil {
		return err
	}
	if err := m.saveDevices(ctx, state); err != nil {
		return err
	}
	if err := m.kill(ctx); err != nil {
		return err
	}
	writeSynced := func(path string, data []byte) error { return durable.WriteFile(path, data, 0o444) }
	if err := m.keepDevices(state, dir, writeSynced); err != nil {
		return err
	}
	path := filepath.Join(dir, MemoryFile)
	if err := os.Rename(filepath.Join(string(m.workDir()), MemoryFile), path); err != nil {
		return err
	}
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return errors.New("the hypervisor replaced its memory file")
	}
	if err := os.Chown(path, 0, 0); err != nil {
		return err
	}
	if err := m.host.ShareMemory(path); err != nil {
		return err
	}
	if err := durable.Sync(path); err != nil {
		return err
	}
	return durable.Sync(dir)
}

// clearState removes the state that the machine was loaded from, which may be the last name of a large diff.
func (m *Machine) clearState() error {
	// Links that the hypervisor made can't lead out of a root.
	work, err := os.OpenRoot(string(m.workDir()))
	if err != nil {
		return err
	}
	defer work.Close()
	old, err := fs.ReadDir(work.FS(), StateDir)
	for _, file := range old {
		err = errors.Join(err, work.Remove(filepath.Join(StateDir, file.Name())))
	}
	return err
}

// mountState gives the hypervisor somewhere to save its state. It can make no file on the disk.
func (m *Machine) mountState() (*jail.Scratch, error) {
	state, err := m.process.MountScratch(StateDir, m.record.UID, 2*maxStateBytes)
	if err != nil {
		return nil, fmt.Errorf("make a place for the machine's state: %w", err)
	}
	return state, nil
}

func (m *Machine) saveDevices(ctx context.Context, state *jail.Scratch) error {
	return m.change(ctx, func(ctx context.Context, _ Dir) error { return m.driver.Save(ctx, Dir(state.WorkDir())) })
}

// ShareMemory gives a memory file the mode with which clones can map it.
func (h *Host) ShareMemory(path string) error {
	if h.OpensMemoryForWriting {
		return os.Chmod(path, 0o666)
	}
	return os.Chmod(path, 0o444)
}

func (m *Machine) keepDevices(state *jail.Scratch, dir string, write func(path string, data []byte) error) error {
	files, err := m.driver.ExportState(stateIn(state.WorkDir()))
	if err != nil {
		return m.Failure("read the machine's saved state: %w", err)
	}
	if err := os.Mkdir(filepath.Join(dir, StateDir), 0o755); err != nil {
		return err
	}
	for name, data := range files {
		if err := write(filepath.Join(dir, StateDir, name), data); err != nil {
			return err
		}
	}
	return nil
}

// stateIn returns what reads the files of a directory's [StateDir].
func stateIn(dir string) func(name string) ([]byte, error) {
	return func(name string) ([]byte, error) {
		root, err := os.OpenRoot(dir)
		if err != nil {
			return nil, err
		}
		defer root.Close()
		f, err := root.OpenFile(filepath.Join(StateDir, name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		data, err := io.ReadAll(io.LimitReader(f, maxStateBytes+1))
		if len(data) > maxStateBytes {
			return nil, fmt.Errorf("%s is over %d MiB", name, maxStateBytes>>20)
		}
		return data, err
	}
}

// writeShared makes a file that any hypervisor can read, whatever the umask.
func writeShared(path string, data []byte) error {
	if err := os.WriteFile(path, data, 0o444); err != nil {
		return err
	}
	return os.Chmod(path, 0o444)
}
