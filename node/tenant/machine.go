package tenant

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/node/vmm"
)

// Isolate returns a spec for the same machine, in which every file that its guest
// maps is the tenant's own. Call release once the machine has started.
func (s *Store) Isolate(ctx context.Context, id ID, spec vmm.Spec) (_ vmm.Spec, release func(), err error) {
	var held releases
	defer func() {
		if err != nil {
			held.run()
		}
	}()
	if spec.Root != "" {
		if spec.Packed, err = s.packsOf(ctx, id, spec.Root, &held); err != nil {
			return spec, nil, err
		}
		if spec.Root, release, err = s.File(ctx, id, spec.Root); err != nil {
			return spec, nil, err
		}
		held = append(held, release)
	}
	if spec.Origin == vmm.Clone {
		if spec.Template, release, err = s.savedMachine(ctx, id, spec.Template); err != nil {
			return spec, nil, err
		}
		held = append(held, release)
	}
	return spec, held.run, nil
}

type releases []func()

func (r releases) run() {
	for _, release := range r {
		release()
	}
}

// PacksOf returns the paths of the packs that are a root's devices, as their owner gets them, and how many roots have the first.
// Any tenant's have the same sizes.
func (s *Store) PacksOf(root string) (paths []string, firstUsers int, _ error) {
	d, err := packs.Describe(root)
	if err != nil || d.Devices == 0 {
		return nil, 0, err
	}
	for _, use := range d.Uses[:d.Devices] {
		paths = append(paths, s.cfg.Packs.Path(use.Pack))
	}
	return paths, s.cfg.Packs.Users(d.Uses[0].Pack), nil
}

// packsOf returns nil for a flattened root. A guest can read all of a pack, so only the
// user whose pool it is gets the pack itself. Any other tenant gets a copy of what this root shows.
func (s *Store) packsOf(ctx context.Context, id ID, root string, held *releases) (*vmm.Packed, error) {
	d, err := packs.Describe(root)
	if err != nil || !d.Packed() {
		return nil, err
	}
	info, err := os.Stat(root)
	if err != nil {
		return nil, err
	}
	packed := &vmm.Packed{Original: root}
	for i, use := range d.Uses[:d.Devices] {
		if id == ID(d.Owner) {
			packed.Packs = append(packed.Packs, s.cfg.Packs.Path(use.Pack))
			continue
		}
		path, release, err := s.copyOf(ctx, fmt.Sprint(identify(info), partMark, i), id, func(ctx context.Context, staged string) error {
			return s.copyVisible(ctx, root, use, staged)
		})
		if err != nil {
			return nil, fmt.Errorf("copy the files of another user's image: %w", err)
		}
		*held = append(*held, release)
		packed.Packs = append(packed.Packs, path)
	}
	return packed, nil
}

func (s *Store) copyVisible(ctx context.Context, root string, use packs.Use, path string) error {
	// A copy would keep any damage after the pack is mended.
	if err := s.cfg.Packs.Verify(ctx, root, time.Time{}); err != nil {
		return fmt.Errorf("the image %w", err)
	}
	return s.cfg.Cloner.CloneWith(ctx, use.Bytes, func(ctx context.Context) error { return s.cfg.Packs.CopyVisible(ctx, use, path) })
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
