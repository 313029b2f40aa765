package tenant

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/vmm"
)

// Isolate returns a spec for the same machine, in which every file that its guest
// maps is the tenant's own. Call release once the machine has started.
func (s *Store) Isolate(ctx context.Context, id ID, spec vmm.Spec) (_ vmm.Spec, release func(), err error) {
	root, releaseRoot, err := s.File(ctx, id, spec.Root)
	if err != nil {
		return spec, nil, err
	}
	spec.Root = root
	if spec.Origin != vmm.Clone {
		return spec, releaseRoot, nil
	}
	saved, releaseSaved, err := s.savedMachine(ctx, id, spec.Template)
	if err != nil {
		releaseRoot()
		return spec, nil, err
	}
	spec.Template = saved
	return spec, func() {
		releaseSaved()
		releaseRoot()
	}, nil
}

// savedMachine returns a directory like that of a saved machine, whose memory file is the tenant's own.
func (s *Store) savedMachine(ctx context.Context, id ID, dir string) (_ string, release func(), _ error) {
	original := filepath.Join(dir, vmm.MemoryFile)
	memory, releaseMemory, err := s.File(ctx, id, original)
	if err != nil {
		return "", nil, err
	}
	if memory == original {
		return dir, releaseMemory, nil
	}
	defer releaseMemory()

	staged, err := os.MkdirTemp(s.cfg.Dir, stagePrefix)
	if err != nil {
		return "", nil, err
	}
	release = func() { _ = os.RemoveAll(staged) }
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(staged, name), 0o755)
		case name == vmm.MemoryFile:
			return cowfs.Link(ctx, memory, filepath.Join(staged, name))
		}
		return cowfs.Link(ctx, filepath.Join(dir, name), filepath.Join(staged, name))
	})
	if err != nil {
		release()
		return "", nil, err
	}
	return staged, release, nil
}
