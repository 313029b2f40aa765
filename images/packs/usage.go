package packs

import (
	"path/filepath"

	"github.com/warren-sandbox/warren/cowfs"
)

// Dir is the directory that has the packs' files.
func (s *Store) Dir() string { return filepath.Join(s.dir, packsDir) }

// Measure returns the size of a root's contents, and how much of that other roots use too.
func (s *Store) Measure(d Description) (usage cowfs.Usage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, use := range d.Uses {
		usage.Bytes += use.Bytes
		p := s.packs[use.Pack]
		if p == nil || use.Entries.end() > len(p.contents) {
			continue
		}
		for entry := range use.Entries.all() {
			if p.refs[entry] > 1 {
				usage.Shared += p.contents[entry].space()
			}
		}
	}
	return usage
}

// Apportion divides each share among all that use its pack, and adds up the results.
func (s *Store) Apportion(shares []Share) (bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, share := range shares {
		if p := s.packs[share.Pack]; p != nil {
			bytes += share.Bytes / int64(max(p.users, 1))
		}
	}
	return bytes
}
