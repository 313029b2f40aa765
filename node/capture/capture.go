// Package capture owns a machine's state at rest: a directory with its writable
// disk and perhaps its memory, and a name for every file that those depend on.
// Forks, paused sandboxes, snapshots and cached build steps are all captures.
//
// A capture begins in the store's staging area, where clones can already start
// from it. Finalizing it makes it durable, and gives it a digest for the catalog.
//
// It is implementation, and no part of Warren's Go API.
package capture

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/cpuid"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/vmm"
)

// maxPrivateBytes bounds the copies of a diff that its clones hold between them.
const maxPrivateBytes = 64 << 20

// Capture is a directory of saved state.
type Capture struct {
	Dir string
	// Digest is that of its manifest, once it is finalized.
	Digest string
	// Memory is nil if it holds only a disk.
	Memory *Memory

	files map[string]string
}

func (c *Capture) in(name string) string { return filepath.Join(c.Dir, name) }

// Disk is the path of its writable disk, which no machine may run on. A nil capture has none.
func (c *Capture) Disk() string {
	if c == nil {
		return ""
	}
	return c.in(vmm.DiskFile)
}

// Root is the path of the image's disk under it.
func (c *Capture) Root() string { return c.in(vmm.RootFile) }

// Volumes are those that its memory has mounted. Their disks are part of it.
func (c *Capture) Volumes() []vmm.Volume {
	if c.Memory == nil {
		return nil
	}
	return c.Memory.Volumes
}

// MemoryBytes is the space that its memory takes.
func (c *Capture) MemoryBytes() int64 {
	return cowfs.Allocated(c.in(vmm.MemoryFile)) + cowfs.Allocated(c.in(vmm.DiffFile))
}

// Remove deletes its files. Machines that started from it carry on.
func (c *Capture) Remove() { _ = os.RemoveAll(c.Dir) }

// Store makes and checks captures.
type Store struct {
	stage    string
	booter   boot.Booter
	ledger   *capacity.Ledger
	packs    *packs.Store
	features []string
	// OmitsCPUID, if it is set, says when saved memory must not name CPUID registers, which other nodes would not know.
	OmitsCPUID func() bool
	// Digests knows the files that have been read.
	Digests cowfs.Digests
	// Reflinks says that a clone takes no space.
	Reflinks bool
}

// Open empties the staging directory, or makes it.
func Open(stage string, booter boot.Booter, ledger *capacity.Ledger, contents *packs.Store) (*Store, error) {
	if err := os.MkdirAll(stage, 0o700); err != nil {
		return nil, err
	}
	left, err := os.ReadDir(stage)
	for _, entry := range left {
		err = errors.Join(err, os.RemoveAll(filepath.Join(stage, entry.Name())))
	}
	s := &Store{stage: stage, booter: booter, ledger: ledger, packs: contents}
	if booter.Hypervisor().Isolates {
		features, hostErr := cpuid.Host()
		s.features = features
		err = errors.Join(err, hostErr)
	}
	// On a full disk this can't be found out, and the careful answer is no.
	s.Reflinks, _ = cowfs.Reflinks(stage)
	return s, err
}

// Scratch returns a file with no name, on the data disk.
func (s *Store) Scratch() (*os.File, error) {
	f, err := os.CreateTemp(s.stage, "scratch-")
	if err != nil {
		return nil, err
	}
	return f, os.Remove(f.Name())
}

// KeepContents follows each [cowfs.Link] of a root disk. One that had too many names has been copied, and a copy keeps nothing by itself.
func (s *Store) KeepContents(root string) error { return s.packs.Keep(root) }

// Clone is [cowfs.Clone], unless that would fill the disk that running guests write to.
func (s *Store) Clone(ctx context.Context, src, dst string) error {
	return s.CloneWith(ctx, s.CloneBytes(src), func(ctx context.Context) error { return cowfs.Clone(ctx, src, dst) })
}

// CloneWith runs a copy of that many bytes, which takes no space if there are reflinks, unless it would fill the disk.
func (s *Store) CloneWith(ctx context.Context, bytes int64, clone func(context.Context) error) error {
	if s.Reflinks {
		bytes = 0
	}
	if err := s.ledger.DiskRoom(bytes); err != nil {
		return err
	}
	if s.Reflinks {
		return clone(ctx)
	}
	return s.ledger.AboveFloor(ctx, clone)
}

// DiskFrom is [cowfs.DiskFrom], unless that would fill the disk that running guests write to.
func (s *Store) DiskFrom(ctx context.Context, src, path string, size int64) error {
	if err := s.Room(src); err != nil {
		return err
	}
	return s.ledger.AboveFloor(ctx, func(ctx context.Context) error { return cowfs.DiskFrom(ctx, src, path, size) })
}

// Room says whether [Store.Clone] would take a file now.
func (s *Store) Room(src string) error { return s.ledger.DiskRoom(s.CloneBytes(src)) }

// CloneBytes is the space that a clone of a file takes.
func (s *Store) CloneBytes(path string) int64 {
	if s.Reflinks {
		return 0
	}
	return cowfs.Allocated(path)
}

// MergeDiffIfLarge readies a staged capture for that many clones, or with zero for any number.
// Each clone has its own copy of a diff. So a large diff, or one with many clones,
// is merged with its base into a new file, which they share.
func (s *Store) MergeDiffIfLarge(ctx context.Context, c *Capture, clones int) error {
	if c.Memory == nil || len(c.Memory.Diff) == 0 || clones > 0 && int64(clones)*c.Memory.Diff.Bytes() <= maxPrivateBytes {
		return nil
	}
	base, diff, merged := c.in(vmm.MemoryFile), c.in(vmm.DiffFile), c.in("merged")
	if err := s.ledger.DiskRoom(s.CloneBytes(base) + c.Memory.Diff.Bytes()); err != nil {
		return err
	}
	if err := s.booter.Faults.Check("merge"); err != nil {
		return err
	}
	err := s.ledger.AboveFloor(ctx, func(ctx context.Context) error { return c.Memory.Diff.Merge(ctx, base, diff, merged) })
	if err != nil {
		return err
	}
	c.Memory.Diff = nil
	if err := s.booter.ShareMemory(merged); err != nil {
		return err
	}
	if err := os.Rename(merged, base); err != nil {
		return err
	}
	return os.Remove(diff)
}
