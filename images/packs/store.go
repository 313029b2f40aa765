package packs

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sync/semaphore"
)

const (
	packsDir = "packs"
	// rootsDir has the store's own link to each root, named for its inode. It is made afresh at each start.
	rootsDir    = "roots"
	indexSuffix = ".index"
	// A file with remadeSuffix says that its pack was lost or cut short while roots used it, and has been made again.
	remadeSuffix = ".remade"
)

// Store holds a node's packs. It is safe for concurrent use.
type Store struct {
	dir string

	mu    sync.Mutex
	packs map[string]*pack
	// places has every entry of every pack and spool, by the start of its hash.
	places map[uint64][]place
	// roots has the names in [rootsDir].
	roots map[string]*keptRoot
	// doubts counts the times that a content which was taken as sound has turned out not to be.
	doubts int
}

// keptRoot is what the store knows of a root.
type keptRoot struct {
	// hash is that of the description that was counted.
	hash   [sha256.Size]byte
	shares []Share
	// verified is the Unix time since which all its contents have matched, or zero. It holds while the store has no more doubts than then.
	verified int64
	doubts   int
}

// Open makes or opens a store in dir. roots must have every root on the node, or
// [Store.Collect] removes their contents. Flattened disks and damaged roots among them are passed over.
func Open(dir string, roots []string) (*Store, error) {
	s := &Store{dir: dir, packs: map[string]*pack{}, places: map[uint64][]place{}, roots: map[string]*keptRoot{}}
	for _, name := range []string{packsDir, rootsDir} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o700); err != nil {
			return nil, err
		}
	}
	if err := s.loadPacks(); err != nil {
		return nil, err
	}
	for _, root := range roots {
		if err := s.Keep(root); err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	for _, p := range s.packs {
		p.relied = p.users > 0
	}
	return s, s.removeStrayLinks()
}

// loadPacks takes every pack as shrunk, since the last run may have ended before a collection.
func (s *Store) loadPacks() error {
	files, err := os.ReadDir(filepath.Join(s.dir, packsDir))
	if err != nil {
		return err
	}
	for _, file := range files {
		suffix := filepath.Ext(file.Name())
		id := strings.TrimSuffix(file.Name(), suffix)
		if suffix != indexSuffix && suffix != remadeSuffix || !isID(id) {
			// It is a pack, or else something that no root names, and that the next collection removes.
			id, suffix = file.Name(), ""
		}
		p := s.packOf(id)
		p.shrunk = true
		p.remade = p.remade || suffix == remadeSuffix
		if suffix != indexSuffix {
			continue
		}
		data, err := os.ReadFile(s.indexPath(id))
		if err != nil {
			return err
		}
		// One whose index is damaged can get it again from another node.
		if pool, contents, err := parseIndex(id, data); err == nil {
			s.index(p, pool, contents)
		}
	}
	return nil
}

func (s *Store) removeStrayLinks() error {
	links, err := os.ReadDir(filepath.Join(s.dir, rootsDir))
	for _, link := range links {
		if _, kept := s.roots[link.Name()]; !kept {
			err = errors.Join(err, os.Remove(s.rootPath(link.Name())))
		}
	}
	return err
}

// Path returns that of a pack's file. Its mode lets any user read it.
func (s *Store) Path(id string) string { return filepath.Join(s.dir, packsDir, id) }

func (s *Store) indexPath(id string) string  { return s.Path(id) + indexSuffix }
func (s *Store) rootPath(name string) string { return filepath.Join(s.dir, rootsDir, name) }

// Users returns the number of roots, and of pulls under way, that use a pack.
func (s *Store) Users(id string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p, found := s.packs[id]; found {
		return p.users
	}
	return 0
}

// Keep keeps the contents of a root, which is on the store's filesystem, for as long as its file has a name.
func (s *Store) Keep(root string) error {
	info, err := os.Stat(root)
	if err != nil {
		return err
	}
	name := nameOf(info)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, kept := s.roots[name]; kept {
		return nil
	}
	d, err := Describe(root)
	if err != nil || !d.Packed() {
		return err
	}
	if err := linkOver(root, info, s.rootPath(name)); err != nil {
		return err
	}
	s.roots[name] = &keptRoot{hash: d.hash(), shares: d.Shares()}
	s.countRoot(d, 1)
	return nil
}

func nameOf(root fs.FileInfo) string { return fmt.Sprint(root.Sys().(*syscall.Stat_t).Ino) }

// linkOver leaves a link that is already right, so that a node starts on a full disk.
func linkOver(root string, info fs.FileInfo, link string) error {
	if old, err := os.Stat(link); err == nil && os.SameFile(old, info) {
		return nil
	}
	if err := os.RemoveAll(link); err != nil {
		return err
	}
	return os.Link(root, link)
}

// The methods below need the store's lock.

func (s *Store) packOf(id string) *pack {
	if s.packs[id] == nil {
		s.packs[id] = &pack{id: id, writing: semaphore.NewWeighted(1)}
	}
	return s.packs[id]
}

func (s *Store) countRoot(d Description, by int32) {
	for _, use := range d.Uses {
		s.packOf(use.Pack).count(use.Entries, by)
	}
}

// count adds a user of some entries, or with -1 takes one away.
func (p *pack) count(entries entrySet, by int32) {
	p.users += int(by)
	p.grow(entries.end())
	for entry := range entries.all() {
		p.refs[entry] += by
		p.shrunk = p.shrunk || p.refs[entry] == 0
	}
}

func (c Content) prefix() uint64 { return binary.LittleEndian.Uint64(c.Sum[:]) }

// index gives a pack its index, unless it has that, and lets its contents be found.
func (s *Store) index(p *pack, pool poolKey, contents []Content) {
	if p.indexed {
		return
	}
	p.setIndex(pool, contents)
	for entry, c := range contents {
		s.places[c.prefix()] = append(s.places[c.prefix()], place{p, entry})
	}
}

func (s *Store) forget(p *pack) {
	delete(s.packs, p.id)
	for _, c := range p.contents {
		rest := slices.DeleteFunc(s.places[c.prefix()], func(other place) bool { return other.pack == p })
		s.places[c.prefix()] = rest
		if len(rest) == 0 {
			delete(s.places, c.prefix())
		}
	}
}

// placesOf yields every entry for a content, whether or not it is stored there.
func (s *Store) placesOf(c Content) iter.Seq[place] {
	return func(yield func(place) bool) {
		for _, p := range s.places[c.prefix()] {
			if p.content() == c && !yield(p) {
				return
			}
		}
	}
}
