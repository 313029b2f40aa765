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

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/durable"
)

// maxStateBytes bounds one file of a machine's saved state.
const maxStateBytes = 64 << 20

// Saved is what a clone needs to know of a machine that was saved as it ran.
// Manifests hold it, so it is a stored format.
type Saved struct {
	Shape      warren.Shape `json:"shape"`
	RootOnPmem bool         `json:"root_on_pmem"`
	// Diff says what [DiffFile] lays over [MemoryFile].
	Diff cowfs.Diff `json:"diff,omitempty"`
}

// Shape is the machine's size. It is zero for one that an earlier release started,
// whose memory can't be saved.
func (m *Machine) Shape() warren.Shape { return m.record.Saved.Shape }

// SaveMemory saves a paused machine's devices, and writes to dir the pages that
// it has dirtied, if room allows that many bytes. It also returns how long it took
// to find them. [Machine.KeepState] completes dir, and the machine can run again first.
func (m *Machine) SaveMemory(ctx context.Context, dir string, room func(int64) error) (_ Saved, scan time.Duration, err error) {
	saved := m.record.Saved
	if err := m.saveDevices(ctx); err != nil {
		return saved, 0, err
	}
	began := time.Now()
	r, err := m.openRAM()
	if err != nil {
		return saved, 0, err
	}
	defer r.close()
	if saved.Diff, err = r.dirty(); err != nil {
		return saved, 0, err
	}
	scan = time.Since(began)
	if err := room(saved.Diff.Bytes()); err != nil {
		return saved, 0, err
	}
	if err := saved.Diff.Write(ctx, filepath.Join(dir, DiffFile), r); err != nil {
		return saved, 0, fmt.Errorf("copy the guest's dirty pages: %w", err)
	}
	return saved, scan, nil
}

// KeepState puts in dir the devices that were last saved, and the files that the
// machine was started from. It doesn't sync.
func (m *Machine) KeepState(ctx context.Context, dir string) error {
	for _, name := range []string{KernelFile, InitramfsFile, MemoryFile} {
		if err := cowfs.Link(ctx, filepath.Join(m.dir, originDir, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return m.keepDevices(dir, writeShared)
}

// SaveTemplate ends a machine that came from a [TemplateBoot], and leaves its
// memory and state in dir, synced, for clones to start from. The machine can't
// go on, because it would change their memory. The caller still destroys it.
func (m *Machine) SaveTemplate(ctx context.Context, dir string) error {
	if err := m.Pause(ctx); err != nil {
		return err
	}
	if err := m.saveDevices(ctx); err != nil {
		return err
	}
	if err := m.kill(ctx); err != nil {
		return err
	}
	if err := m.keepDevices(dir, func(path string, data []byte) error { return durable.WriteFile(path, data, 0o444) }); err != nil {
		return err
	}
	path := filepath.Join(dir, MemoryFile)
	if err := os.Rename(filepath.Join(string(m.workDir()), MemoryFile), path); err != nil {
		return err
	}
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return errors.New("the hypervisor replaced its memory file")
	}
	return errors.Join(os.Chown(path, 0, 0), m.host.ShareMemory(path), durable.Sync(path), durable.Sync(dir))
}

// ShareMemory gives a memory file the mode with which clones can map it.
func (h *Host) ShareMemory(path string) error {
	if h.OpensMemoryForWriting {
		return os.Chmod(path, 0o666)
	}
	return os.Chmod(path, 0o444)
}

// saveDevices first clears away the state that the machine was loaded from, or last saved.
func (m *Machine) saveDevices(ctx context.Context) error {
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
	if err != nil {
		return err
	}
	return m.drive(ctx, m.host.Driver.Save)
}

func (m *Machine) keepDevices(dir string, write func(path string, data []byte) error) error {
	files, err := m.host.Driver.Seal(stateIn(string(m.workDir())))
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
