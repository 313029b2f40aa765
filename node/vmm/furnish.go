package vmm

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/cowfs"
)

// furnish fills the working directory. Its files are hard links, so that clones
// share a page cache, and so that a machine outlives what it was made from.
func (h *Host) furnish(ctx context.Context, m *Machine, s Spec, state Loading) error {
	in := func(names ...string) string { return filepath.Join(string(m.workDir()), filepath.Join(names...)) }
	origin := func(name string) string { return filepath.Join(m.dir, originDir, name) }
	if err := errors.Join(os.Mkdir(filepath.Join(m.dir, jailDir), 0o700), os.Mkdir(origin(""), 0o700), os.MkdirAll(in(StateDir), 0o700)); err != nil {
		return err
	}
	shared := map[string]string{KernelFile: h.Kernel, InitramfsFile: h.Initramfs}
	if s.Saved != nil {
		shared = map[string]string{KernelFile: filepath.Join(s.Template, KernelFile), InitramfsFile: filepath.Join(s.Template, InitramfsFile)}
	}
	errs := []error{cowfs.Share(ctx, s.Root, in(RootFile)), os.Link(s.Disk, in(DiskFile))}
	for name, path := range shared {
		errs = append(errs, cowfs.Share(ctx, path, origin(name)), cowfs.Link(ctx, origin(name), in(name)))
	}
	blank := func(path string) error {
		return errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, s.Shape.MemBytes))
	}
	owned := []string{in(DiskFile), in(StateDir), in()}
	switch s.Origin {
	case TemplateBoot:
		errs, owned = append(errs, blank(in(MemoryFile))), append(owned, in(MemoryFile))
	case ColdBoot:
		errs = append(errs, blank(origin(MemoryFile)), h.ShareMemory(origin(MemoryFile)))
	case Clone:
		errs = append(errs, cowfs.Link(ctx, filepath.Join(s.Template, MemoryFile), origin(MemoryFile)), h.furnishState(ctx, s, state, in(StateDir)))
	}
	if s.Origin != TemplateBoot {
		errs = append(errs, cowfs.Link(ctx, origin(MemoryFile), in(MemoryFile)))
	}
	for _, path := range owned {
		errs = append(errs, os.Chown(path, m.record.UID, m.record.UID))
	}
	return cmp.Or(errs...)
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

func (h *Host) furnishState(ctx context.Context, s Spec, state Loading, dir string) error {
	for name, data := range state.Written {
		if err := writeShared(filepath.Join(dir, name), data); err != nil {
			return err
		}
	}
	for name, source := range state.Links {
		from, to := filepath.Join(s.Template, source), filepath.Join(dir, name)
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
	if err != nil || !holes {
		return cmp.Or(err, cowfs.Link(ctx, src, dst))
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
	if holes, err = cowfs.HasHoles(dst); holes {
		return errors.New("the data directory's filesystem turns written zeros into holes, so saved memory can't be loaded from it; turn its compression off")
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
