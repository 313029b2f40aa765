package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/warren-sandbox/warren/internal/durable"
)

// maxStateBytes bounds one file of a machine's saved state.
const maxStateBytes = 64 << 20

// SaveTemplate ends a machine that came from a [TemplateBoot], and leaves its
// memory and state in dir, synced, for clones to start from. The machine can't
// go on, because it would change their memory. The caller still destroys it.
func (m *Machine) SaveTemplate(ctx context.Context, dir string) error {
	if err := m.Pause(ctx); err != nil {
		return err
	}
	if err := m.drive(ctx, m.host.Driver.Save); err != nil {
		return err
	}
	if err := m.kill(ctx); err != nil {
		return err
	}
	// Links that the hypervisor made can't lead out of a root.
	work, err := os.OpenRoot(string(m.workDir()))
	if err != nil {
		return err
	}
	defer work.Close()
	files, err := m.host.Driver.Seal(func(name string) ([]byte, error) { return readState(work, name) })
	if err != nil {
		return fmt.Errorf("read the machine's saved state: %w", err)
	}
	if err := os.Mkdir(filepath.Join(dir, StateDir), 0o755); err != nil {
		return err
	}
	for name, data := range files {
		if err := durable.WriteFile(filepath.Join(dir, StateDir, name), data, 0o444); err != nil {
			return err
		}
	}
	return m.keepMemory(filepath.Join(dir, MemoryFile))
}

func readState(work *os.Root, name string) ([]byte, error) {
	f, err := work.OpenFile(filepath.Join(StateDir, name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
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

func (m *Machine) keepMemory(path string) error {
	if err := os.Rename(filepath.Join(string(m.workDir()), MemoryFile), path); err != nil {
		return err
	}
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return errors.New("the hypervisor replaced its memory file")
	}
	mode := os.FileMode(0o444)
	if m.host.OpensMemoryForWriting {
		mode = 0o666
	}
	return errors.Join(os.Chown(path, 0, 0), os.Chmod(path, mode), durable.Sync(path), durable.Sync(filepath.Dir(path)))
}
