package images

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/lru"
)

// Hold keeps an image, if the store has it or gets it, until release. It counts as a use.
func (s *Store) Hold(id string) (release func()) {
	if validID(id) {
		touch(filepath.Join(s.dir, disksDir, id))
	}
	return s.hold(id)
}

// touch records a use in the time of an image's directory, or of a layer's file.
func touch(path string) { _ = os.Chtimes(path, time.Time{}, time.Now()) }

func pulled(dir string) bool {
	image, _ := ReadDir(dir)
	return image.Pulled
}

// Cached lists every layer, and the root disks of the pulled images that evictable names.
// That is asked again, under the store's lock, before one is dropped. Just before that,
// obtainable must confirm that the image could be had again.
func (s *Store) Cached(evictable func() map[string]bool, obtainable func(id string) bool) (entries []lru.Entry) {
	candidates := evictable()
	for _, dir := range []string{layersDir, disksDir} {
		files, _ := os.ReadDir(filepath.Join(s.dir, dir))
		for _, file := range files {
			info, err := file.Info()
			path := filepath.Join(s.dir, dir, file.Name())
			if err != nil || dir == disksDir && (!candidates[file.Name()] || !pulled(path)) {
				continue
			}
			entries = append(entries, lru.Entry{Bytes: cowfs.Allocated(path), Used: info.ModTime(), Drop: func() bool {
				if dir == disksDir && !obtainable(file.Name()) {
					return false
				}
				s.mu.Lock()
				defer s.mu.Unlock()
				if s.held[file.Name()] != 0 || dir == disksDir && !evictable()[file.Name()] {
					return false
				}
				return os.RemoveAll(path) == nil
			}})
		}
	}
	return entries
}

func (s *Store) hold(names ...string) (release func()) {
	count := func(by int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, name := range names {
			s.held[name] += by
			if s.held[name] == 0 {
				delete(s.held, name)
			}
		}
	}
	count(1)
	return sync.OnceFunc(func() { count(-1) })
}

// Collect removes each image that is neither held nor among the ids that keep
// returns, and each layer that no image left was made from.
func (s *Store) Collect(keep func() []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	live := map[string]bool{}
	for _, id := range keep() {
		live[id] = true
	}
	for name := range s.held {
		live[name] = true
	}
	for _, dir := range []string{disksDir, layersDir} {
		entries, err := os.ReadDir(filepath.Join(s.dir, dir))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			path := filepath.Join(s.dir, dir, entry.Name())
			if !live[entry.Name()] {
				if err := os.RemoveAll(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return fmt.Errorf("collect images: %w", err)
				}
			} else if dir == disksDir {
				r, _ := readRecord(path)
				for _, layer := range r.Layers {
					live[layer.Encoded()] = true
				}
			}
		}
	}
	return nil
}
