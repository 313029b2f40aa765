package capture

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// formatVersion is the newest. Version 2 has volumes, and only a capture that has some is written in it.
	formatVersion = 2
	manifestFile  = "manifest.json"
)

// ErrDamaged means that a capture is not as it was finalized, or that the contents of its packed root are not.
var ErrDamaged = packs.ErrDamaged

// manifest is the stored description of a finalized capture.
type manifest struct {
	Version int `json:"version"`
	// Files holds the cowfs digest of every other file, by its path in the directory.
	Files  map[string]string `json:"files"`
	Memory *Memory           `json:"memory,omitempty"`
}

// check keeps a manifest from leading outside its directory or its memory.
func (m *manifest) check() error {
	for name := range m.Files {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("it names %.80q, which is outside its directory", name)
		}
	}
	if m.Memory == nil {
		return nil
	}
	var end int64
	for _, r := range m.Memory.Diff {
		if size := m.Memory.Shape.MemBytes; r.Offset < end || r.Offset > size || r.Length < 0 || r.Length > size-r.Offset {
			return errors.New("its diff is out of order, or outside its memory")
		}
		end = r.Offset + r.Length
	}
	return nil
}

// Memory describes saved memory, and what can resume it.
type Memory struct {
	vmm.Saved
	// CPUFeatures are those that the guest may be using. An emulated one needs none.
	CPUFeatures []string `json:"cpu_features,omitempty"`
}

// ofDisk reports whether a capture's file is needed even without its memory.
func ofDisk(name string) bool { return name == vmm.DiskFile || name == vmm.RootFile }

// Finalize hashes and syncs a staged capture, and moves it to dir.
func (s *Store) Finalize(ctx context.Context, c *Capture, dir string) error {
	if err := s.booter.Faults.Check("seal"); err != nil {
		return err
	}
	m := manifest{Version: 1, Files: map[string]string{}, Memory: c.Memory}
	written := []string{vmm.DiskFile}
	for i := range c.Volumes() {
		m.Version = formatVersion
		written = append(written, vmm.VolumeFile(i))
	}
	// A hypervisor's uid may have owned them, and will go to another.
	for _, name := range written {
		if err := os.Chown(c.in(name), os.Geteuid(), os.Getegid()); err != nil {
			return err
		}
	}
	var mu sync.Mutex
	tasks, ctx := errgroup.WithContext(ctx)
	err := fs.WalkDir(os.DirFS(c.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		tasks.Go(func() error { return durable.Sync(c.in(name)) })
		if err == nil && !entry.IsDir() {
			tasks.Go(func() error {
				sum, err := s.Digests.Of(ctx, c.in(name))
				mu.Lock()
				defer mu.Unlock()
				m.Files[name] = sum
				return err
			})
		}
		return err
	})
	tasksErr := tasks.Wait()
	if err := errors.Join(err, tasksErr); err != nil {
		return err
	}
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	if err := durable.WriteFile(c.in(manifestFile), data, 0o600); err != nil {
		return err
	}
	if err := os.Rename(c.Dir, dir); err != nil {
		return err
	}
	c.Dir = dir
	c.Digest = digest.FromBytes(data).String()
	c.files = m.Files
	defer s.booter.Faults.Pass("sealed")
	return durable.Sync(filepath.Dir(dir))
}

// Load returns a finalized capture once its disks match their digests, and with
// memory its other files too. want, if set, is the digest that it must have. An
// error's message follows the name of what the capture belongs to.
//
// A file is read once, and again only after it changes or the node restarts.
func (s *Store) Load(ctx context.Context, dir, want string, memory bool) (*Capture, error) {
	c, err := read(dir, want)
	if err != nil {
		return nil, err
	}
	if !memory {
		c.Memory = nil
	}
	if c.Memory != nil {
		if err := s.canResume(c.Memory); err != nil {
			return nil, err
		}
	}
	if err := s.check(ctx, c, c.Memory != nil, time.Time{}); err != nil {
		return nil, err
	}
	return c, nil
}

// Verify is [Store.Load] of every file, for a capture that needn't be able to resume here.
// It reads again those that it last read before oldest.
func (s *Store) Verify(ctx context.Context, dir, want string, oldest time.Time) (*Capture, error) {
	c, err := read(dir, want)
	if err != nil {
		return nil, err
	}
	return c, s.check(ctx, c, true, oldest)
}

func (s *Store) check(ctx context.Context, c *Capture, withMemory bool, oldest time.Time) error {
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		if !withMemory && !ofDisk(name) {
			continue
		}
		sum, err := s.Digests.Since(ctx, c.in(name), oldest)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return fmt.Errorf("%w: its file %q can't be read (%w)", ErrDamaged, name, err)
		case sum != c.files[name]:
			return fmt.Errorf("%w: its file %q doesn't match its digest", ErrDamaged, name)
		}
	}
	return s.packs.Verify(ctx, c.Root(), oldest)
}

// Names lists a finalized capture's files, its manifest too.
func (c *Capture) Names() []string { return append(slices.Sorted(maps.Keys(c.files)), manifestFile) }

// HardLink gives a finalized capture a second directory, in place of any that is there, which takes no space.
func (s *Store) HardLink(ctx context.Context, c *Capture, dir string) error {
	staged, err := os.MkdirTemp(s.stage, "twin-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staged)
	for _, name := range c.Names() {
		path := filepath.Join(staged, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := cowfs.Link(ctx, c.in(name), path); err != nil {
			return err
		}
		if err := durable.Sync(filepath.Dir(path)); err != nil {
			return err
		}
	}
	if err := s.KeepContents(filepath.Join(staged, vmm.RootFile)); err != nil {
		return err
	}
	return Install(staged, dir)
}

// Install moves a capture's directory, which is synced, in place of any other.
func Install(from, to string) error {
	parent := filepath.Dir(to)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	if err := durable.Rename(from, to); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(parent))
}

// SetPermissions readies a capture that came from another node, whose hypervisor may want other modes.
func (s *Store) SetPermissions(c *Capture) error {
	if c.Memory == nil {
		return nil
	}
	return s.booter.ShareMemory(c.in(vmm.MemoryFile))
}

// MemoryIn describes the memory of the capture that is finalized in dir, and checks no file. It is nil if there is none.
func MemoryIn(dir string) *Memory {
	c, err := read(dir, "")
	if err != nil {
		return nil
	}
	return c.Memory
}

// DigestIn returns the digest of the capture that is finalized in dir, and checks no file. It is empty if there is none.
func DigestIn(dir string) string {
	c, err := read(dir, "")
	if err != nil {
		return ""
	}
	return c.Digest
}

func read(dir, want string) (*Capture, error) {
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return nil, fmt.Errorf("%w: its manifest can't be read (%w)", ErrDamaged, err)
	}
	c := &Capture{Dir: dir, Digest: digest.FromBytes(data).String()}
	if want != "" && c.Digest != want {
		return nil, fmt.Errorf("%w: its manifest is not the one in the catalog", ErrDamaged)
	}
	// The version comes first, since another version may have other fields.
	var (
		head struct{ Version int }
		m    manifest
	)
	if json.Unmarshal(data, &head) == nil && (head.Version < 1 || head.Version > formatVersion) {
		return nil, fmt.Errorf("has format version %d, and this release reads up to version %d, so it needs a later release",
			head.Version, formatVersion)
	}
	err = json.Unmarshal(data, &m)
	if err == nil {
		err = m.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: its manifest is malformed (%w)", ErrDamaged, err)
	}
	c.Memory = m.Memory
	c.files = m.Files
	return c, nil
}
