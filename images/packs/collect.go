package packs

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// Collect gives back the space of every content that nothing uses.
func (s *Store) Collect() error {
	s.mu.Lock()
	names := slices.Collect(maps.Keys(s.roots))
	s.mu.Unlock()
	// Most roots are in use, and there can be thousands, so this first look holds no lock.
	names = slices.DeleteFunc(names, s.isUsed)

	s.mu.Lock()
	defer s.mu.Unlock()
	var failures []error
	for _, name := range names {
		if s.roots[name] != nil && !s.isUsed(name) {
			failures = append(failures, s.drop(name))
		}
	}
	for _, p := range s.packs {
		switch {
		case p.users == 0:
			failures = append(failures, s.remove(p))
		case p.shrunk && p.indexed:
			failures = append(failures, s.punchUnused(p))
		}
	}
	return errors.Join(failures...)
}

// isUsed reports whether a root has a name besides the store's. Once it has none it can't get one, since only the store knows that.
func (s *Store) isUsed(name string) bool {
	var st syscall.Stat_t
	return syscall.Stat(s.rootPath(name), &st) != nil || st.Nlink > 1
}

func (s *Store) drop(name string) error {
	d, err := Describe(s.rootPath(name))
	if err != nil && !errors.Is(err, ErrDamaged) {
		return err
	}
	if err := os.Remove(s.rootPath(name)); err != nil {
		return err
	}
	// The contents of one that has been damaged stay until the next start.
	if d.hash() == s.roots[name].hash {
		s.countRoot(d, -1)
	}
	delete(s.roots, name)
	return nil
}

func (s *Store) remove(p *pack) error {
	clear(p.checked)
	for _, path := range []string{s.Path(p.id), s.indexPath(p.id), s.Path(p.id) + remadeSuffix} {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	s.forget(p)
	return nil
}

func (s *Store) punchUnused(p *pack) error {
	f, err := os.OpenFile(s.Path(p.id), os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer f.Close()
	for entry := 0; entry < len(p.contents); entry++ {
		start, length := p.offsets[entry], int64(0)
		for ; entry < len(p.contents) && p.refs[entry] == 0; entry++ {
			p.checked[entry] = 0
			length += p.contents[entry].space()
		}
		if err := punch(f, start, length); err != nil {
			return err
		}
	}
	p.shrunk = false
	return nil
}

func punch(f *os.File, offset, length int64) error {
	if length == 0 {
		return nil
	}
	err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
	if err != nil {
		return &fs.PathError{Op: "punch a hole in", Path: f.Name(), Err: err}
	}
	return nil
}
