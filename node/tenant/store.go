package tenant

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/internal/flight"
	"github.com/warren-sandbox/warren/internal/lru"
)

const (
	// stagePrefix begins the names of work in progress. A copy's name begins with a hex digit.
	stagePrefix = "stage-"
	// partMark follows the name of a root in that of a copy of one of its packs.
	partMark = "."
)

// Cloner copies files on the data disk.
type Cloner interface {
	// Clone fails if the disk has no room.
	Clone(ctx context.Context, src, dst string) error
	// CloneWith runs a copy of that many bytes, unless the disk has no room.
	CloneWith(ctx context.Context, bytes int64, clone func(context.Context) error) error
	// CloneBytes is the space that a clone of a file takes.
	CloneBytes(path string) int64
}

// Config is what a store is made of.
type Config struct {
	// Dir holds the copies, on the filesystem of the machines.
	Dir    string
	Cloner Cloner
	Packs  *packs.Store
	// ShareDefault makes one tenant of all sandboxes of the default snapshot.
	ShareDefault bool
	// Grew is called after each copy.
	Grew func()
}

// Store gives each tenant files of its own. Its copies are a cache.
type Store struct {
	cfg     Config
	copying flight.Group[struct{}]

	mu sync.Mutex
	// held counts the callers that are about to link to each copy, by its name.
	held map[string]int
}

// Open makes the directory, and removes what was cut short.
func Open(cfg Config) (*Store, error) {
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(cfg.Dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), stagePrefix) {
			continue
		}
		if err := os.RemoveAll(filepath.Join(cfg.Dir, entry.Name())); err != nil {
			return nil, err
		}
	}
	return &Store{cfg: cfg, held: map[string]int{}}, nil
}

// File returns a file with the content of source that only this tenant maps: source itself, or a
// copy. source must never be written again. A copy stays until release, and while it has other links.
func (s *Store) File(ctx context.Context, id ID, source string) (path string, release func(), _ error) {
	if id == "" {
		return "", nil, errors.New("the machine has no owner")
	}
	info, err := os.Stat(source)
	if err != nil {
		return "", nil, err
	}
	if s.claim(id, source) {
		return source, func() {}, nil
	}
	path, release, err = s.copyOf(ctx, identify(info), id, func(ctx context.Context, staged string) error {
		if err := s.cfg.Cloner.Clone(ctx, source, staged); err != nil {
			return err
		}
		return os.Chmod(staged, info.Mode())
	})
	if err != nil {
		return "", nil, fmt.Errorf("copy a file that another user's sandboxes map: %w", err)
	}
	return path, release, nil
}

// copyOf holds a tenant's copy of a source. If there is none, write makes one.
func (s *Store) copyOf(
	ctx context.Context, source string, id ID, write func(ctx context.Context, path string) error,
) (path string, release func(), _ error) {
	name := source + "-" + string(id)
	path = filepath.Join(s.cfg.Dir, name)
	release = s.hold(name)
	_, err := s.copying.Do(ctx, name, nil, func(ctx context.Context, _ func(string)) (struct{}, error) {
		return struct{}{}, s.ensureCopy(ctx, id, path, write)
	})
	if err != nil {
		release()
		return "", nil, err
	}
	return path, release, nil
}

// identify names a file that is never written, under all its links.
func identify(info fs.FileInfo) string {
	inode := info.Sys().(*syscall.Stat_t).Ino
	sum := sha256.Sum256(fmt.Appendln(nil, inode, info.Size(), info.ModTime().UnixNano()))
	return fmt.Sprintf("%x", sum[:12])
}

func (s *Store) ensureCopy(ctx context.Context, id ID, path string, write func(ctx context.Context, path string) error) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	staged := filepath.Join(s.cfg.Dir, stagePrefix+filepath.Base(path))
	defer os.Remove(staged)
	if err := write(ctx, staged); err != nil {
		return err
	}
	// Saved memory links to the copy, and must find it the tenant's when it resumes.
	s.claim(id, staged)
	if err := durable.Sync(staged); err != nil {
		return err
	}
	defer s.cfg.Grew()
	return os.Rename(staged, path)
}

func (s *Store) hold(name string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held[name]++
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.held[name]--
		if s.held[name] == 0 {
			delete(s.held, name)
		}
	})
}

// Copies returns the tenant of each copy, by its name in the directory.
func (s *Store) Copies() map[string]ID {
	copies := map[string]ID{}
	entries, _ := os.ReadDir(s.cfg.Dir)
	for _, entry := range entries {
		_, id, ok := strings.Cut(entry.Name(), "-")
		if ok && !strings.HasPrefix(entry.Name(), stagePrefix) {
			copies[entry.Name()] = ID(id)
		}
	}
	return copies
}

// Cached lists the copies that no machine or capture links to.
func (s *Store) Cached() (entries []lru.Entry) {
	for name := range s.Copies() {
		path := filepath.Join(s.cfg.Dir, name)
		since, unused := unusedSince(path)
		if unused {
			drop := func() bool { return s.drop(name) }
			entries = append(entries, lru.Entry{Bytes: s.cfg.Cloner.CloneBytes(path), Used: since, Drop: drop})
		}
	}
	return entries
}

// unusedSince reports whether a file has no other link, and when the last one went.
func unusedSince(path string) (time.Time, bool) {
	var st syscall.Stat_t
	if err := syscall.Stat(path, &st); err != nil {
		return time.Time{}, false
	}
	return time.Unix(st.Ctim.Unix()), st.Nlink == 1
}

// drop removes a copy, unless it is in use.
func (s *Store) drop(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := filepath.Join(s.cfg.Dir, name)
	_, unused := unusedSince(path)
	if !unused || s.held[name] != 0 {
		return false
	}
	return os.Remove(path) == nil
}

// Collect removes the unused copies of all files but those that sources lists.
func (s *Store) Collect(sources func() []string) {
	copies := s.Copies()
	if len(copies) == 0 {
		return
	}
	live := map[string]bool{}
	for _, path := range sources() {
		if info, err := os.Stat(path); err == nil {
			live[identify(info)] = true
		}
	}
	for name := range copies {
		source, _, _ := strings.Cut(name, "-")
		source, _, _ = strings.Cut(source, partMark)
		if !live[source] {
			s.drop(name)
		}
	}
}
