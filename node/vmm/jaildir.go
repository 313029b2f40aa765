package vmm

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/cowfs"
)

// workPath is the path of a file in the hypervisor's working directory.
func (m *Machine) workPath(name string) string { return filepath.Join(string(m.workDir()), name) }

// originPath is the path of a file's second name, which the hypervisor can't reach.
func (m *Machine) originPath(name string) string { return filepath.Join(m.dir, originDir, name) }

// prepareJailDir fills the working directory. Its files are hard links, so that clones
// share a page cache, and so that a machine outlives what it was made from.
func (h *Host) prepareJailDir(ctx context.Context, m *Machine, s Spec, state Loading) error {
	for _, dir := range []string{filepath.Join(m.dir, jailDir), m.originPath(""), m.workPath(StateDir)} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	if err := m.linkImage(ctx, s); err != nil {
		return err
	}
	if err := os.Link(s.Disk, m.workPath(DiskFile)); err != nil {
		return err
	}
	if err := m.linkVolumes(ctx, s); err != nil {
		return err
	}
	if err := h.linkBootFiles(ctx, m, s); err != nil {
		return err
	}
	if err := h.prepareMemory(ctx, m, s); err != nil {
		return err
	}
	if s.Origin == Clone {
		if err := h.prepareStateDir(ctx, s, state, m.workPath(StateDir)); err != nil {
			return err
		}
	}
	owned := []string{DiskFile, StateDir, ""}
	if s.Origin == TemplateBoot {
		owned = append(owned, MemoryFile)
	}
	for _, name := range owned {
		if err := os.Chown(m.workPath(name), m.record.UID, m.record.UID); err != nil {
			return err
		}
	}
	return nil
}

func (m *Machine) linkImage(ctx context.Context, s Spec) error {
	if len(s.imageFiles()) == 0 {
		return m.makeBlankPack(s.BlankPackBytes)
	}
	if err := cowfs.Share(ctx, s.Root, m.workPath(RootFile)); err != nil || s.Packed == nil {
		return err
	}
	for i, pack := range s.Packed.Packs {
		if err := cowfs.Link(ctx, pack, m.workPath(PackFile(i))); err != nil {
			return err
		}
	}
	return cowfs.Link(ctx, s.Packed.Original, m.originPath(RootFile))
}

// makeBlankPack makes the zeros that a blank template has in place of a pack, if it has such a device.
func (m *Machine) makeBlankPack(size int64) error {
	if size == 0 {
		return nil
	}
	path := m.workPath(PackFile(0))
	if err := makeSparseFile(path, size); err != nil {
		return err
	}
	return os.Chmod(path, 0o444)
}

// PackedRoot returns the path of the machine's root disk if that is packed, and otherwise "".
// Its memory resumes on no other, since the same image can be packed in different ways.
func (m *Machine) PackedRoot() string {
	path := m.originPath(RootFile)
	if _, err := os.Lstat(path); err != nil {
		return ""
	}
	return path
}

// linkBootFiles gives a machine the node's kernel, initramfs and tools disk, or those that its saved memory was booted with.
func (h *Host) linkBootFiles(ctx context.Context, m *Machine, s Spec) error {
	sources := map[string]string{KernelFile: h.Kernel, InitramfsFile: h.Initramfs, ToolsFile: h.Tools}
	for _, name := range m.record.Saved.bootFiles() {
		source := sources[name]
		if s.Saved != nil {
			source = filepath.Join(s.Template, name)
		}
		if err := cowfs.Share(ctx, source, m.originPath(name)); err != nil {
			return err
		}
		if err := cowfs.Link(ctx, m.originPath(name), m.workPath(name)); err != nil {
			return err
		}
	}
	return nil
}

// prepareMemory makes the file that the hypervisor maps as the guest's memory.
func (h *Host) prepareMemory(ctx context.Context, m *Machine, s Spec) error {
	origin := m.originPath(MemoryFile)
	switch s.Origin {
	case TemplateBoot:
		return makeSparseFile(m.workPath(MemoryFile), s.Shape.MemBytes)
	case ColdBoot:
		if err := makeSparseFile(origin, s.Shape.MemBytes); err != nil {
			return err
		}
		if err := h.ShareMemory(origin); err != nil {
			return err
		}
	case Clone:
		if err := cowfs.Link(ctx, filepath.Join(s.Template, MemoryFile), origin); err != nil {
			return err
		}
	}
	return cowfs.Link(ctx, origin, m.workPath(MemoryFile))
}

func makeSparseFile(path string, size int64) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return os.Truncate(path, size)
}

// loadingOf says what the [StateDir] of a machine is to hold.
func loadingOf(driver Driver, s Spec) (Loading, error) {
	if s.Origin != Clone {
		return Loading{}, nil
	}
	if loader, ok := driver.(Loader); ok {
		return loader.Load(s.Template, s.diff())
	}
	files, err := os.ReadDir(filepath.Join(s.Template, StateDir))
	state := Loading{Links: map[string]string{}}
	for _, file := range files {
		state.Links[file.Name()] = filepath.Join(StateDir, file.Name())
	}
	return state, err
}

func (h *Host) prepareStateDir(ctx context.Context, s Spec, state Loading, dir string) error {
	for name, data := range state.Written {
		if err := writeShared(filepath.Join(dir, name), data); err != nil {
			return err
		}
	}
	for name, source := range state.Links {
		from := filepath.Join(s.Template, source)
		to := filepath.Join(dir, name)
		var err error
		if source == DiffFile {
			err = h.shareDense(ctx, from, to, s.diff().Bytes())
		} else {
			err = cowfs.Link(ctx, from, to)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// shareDense gives a hypervisor a diff with no holes. It would skip them, and
// leave the base's bytes where the guest wrote zeros.
func (h *Host) shareDense(ctx context.Context, src, dst string, size int64) error {
	holes, err := cowfs.HasHoles(src)
	if err != nil {
		return err
	}
	if !holes {
		return cowfs.Link(ctx, src, dst)
	}
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
	err = h.aboveFloor(ctx, size, func(ctx context.Context) error { return cowfs.Diff{{Length: size}}.Write(ctx, dst, in) })
	if err != nil {
		return err
	}
	holes, err = cowfs.HasHoles(dst)
	if holes {
		return errors.New("the data directory's filesystem turns written zeros into holes, " +
			"so saved memory can't be loaded from it; turn its compression off")
	}
	return err
}

// layDiff writes a diff into the memory of a hypervisor that has loaded nothing yet.
func (m *Machine) layDiff(ctx context.Context, s Spec) error {
	// One that answers has mapped its memory.
	if err := m.Pause(ctx); err != nil {
		return err
	}
	r, err := m.openRAM()
	if err != nil {
		return err
	}
	defer r.close()
	return s.Saved.Diff.Lay(ctx, filepath.Join(s.Template, DiffFile), r)
}
