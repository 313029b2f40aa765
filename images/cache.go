package images

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/lru"
)

// Hold keeps an image, if the store has it or gets it, until release. It counts as a use.
func (s *Store) Hold(id string) (release func()) {
	if validID(id) {
		_ = os.Chtimes(s.in(disksDir, id), time.Time{}, time.Now())
	}
	return s.hold(id)
}

// Weigh returns an image's part of the space that the store takes.
func (s *Store) Weigh(image Image) int64 {
	return cowfs.Allocated(filepath.Dir(image.RootDisk)) + s.Packs.Apportion(image.Packs)
}

// Contents measures what an image has in packs.
func (s *Store) Contents(id string) cowfs.Usage {
	d, _ := packs.Describe(s.in(disksDir, id, PackedRootFile))
	return s.Packs.Measure(d)
}

// Cached lists the pulled images that evictable names. That is asked again, under the store's
// lock, before one is dropped. Just before that, obtainable must confirm that the image could be had again.
func (s *Store) Cached(evictable func() map[string]bool, obtainable func(id string) bool) (entries []lru.Entry) {
	for id, isEvictable := range evictable() {
		if !isEvictable {
			continue
		}
		image, err := s.Get(id)
		info, statErr := os.Stat(s.in(disksDir, id))
		if err != nil || statErr != nil || !image.Pulled {
			continue
		}
		entries = append(entries, lru.Entry{Bytes: s.Weigh(image), Used: info.ModTime(), Drop: func() bool {
			if !obtainable(id) {
				return false
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.held[id] != 0 || !evictable()[id] {
				return false
			}
			return os.RemoveAll(s.in(disksDir, id)) == nil
		}})
	}
	return entries
}

func (s *Store) hold(name string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held[name]++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.held[name]--
		if s.held[name] > 0 {
			return
		}
		delete(s.held, name)
		if s.pending[name] {
			delete(s.pending, name)
			_ = os.Remove(s.in(listingsDir, name))
		}
	})
}

// Collect removes each image that is neither held nor among the ids that keep
// returns. It then removes the listings and the contents that nothing needs any more.
func (s *Store) Collect(keep func() []string) error {
	if err := s.collectImages(keep); err != nil {
		return fmt.Errorf("collect images: %w", err)
	}
	return s.Packs.Collect()
}

func (s *Store) collectImages(keep func() []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	live := map[string]bool{}
	for _, id := range keep() {
		live[id] = true
	}
	for name := range s.held {
		live[name] = true
	}
	for _, dir := range []string{disksDir, listingsDir} {
		entries, err := os.ReadDir(s.in(dir))
		if err != nil {
			return err
		}
		for _, entry := range entries {
			path := s.in(dir, entry.Name())
			if !live[entry.Name()] {
				if err := os.RemoveAll(path); err != nil {
					return err
				}
			} else if dir == disksDir {
				r, _ := readRecord(path)
				for _, listing := range r.Listings {
					live[listing.Pack] = true
				}
			}
		}
	}
	return nil
}
