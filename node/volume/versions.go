// Package volume keeps this node's files of volumes.
//
// A volume is an ext4 disk, which only guests ever mount. Its saved versions are immutable files, which [Versions] holds, readers share,
// and nodes send each other. Whoever writes it does so on a copy of the newest version, and [Store.Save] makes that the next.
// To serve its files with no sandbox, a [Store] starts a helper: a small machine that has the volume and no image.
//
// It is implementation, and no part of Warren's Go API.
package volume

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/capture"
)

const (
	formatVersion = 1
	// DiskFile is in a version's directory, which is named for its digest.
	DiskFile  = "disk"
	labelFile = "volume.json"

	versionsDir = "versions"
	stageDir    = "stage"
)

// Files names all that a version's directory holds.
func Files() []string { return []string{DiskFile, labelFile} }

// label says where a version came from, for a catalog that has been put back to an earlier time.
type label struct {
	Version  int       `json:"version"`
	VolumeID string    `json:"volume_id"`
	SavedAt  time.Time `json:"saved_at"`
}

// Versions holds the saved versions of volumes, by their digests. It is safe for concurrent use.
type Versions struct {
	dir     string
	digests *cowfs.Digests

	mu sync.Mutex
	// held counts the work that keeps each from being removed.
	held map[string]int
}

// OpenVersions removes what was cut short.
func OpenVersions(dir string, digests *cowfs.Digests) (*Versions, error) {
	if err := os.RemoveAll(filepath.Join(dir, stageDir)); err != nil {
		return nil, err
	}
	for _, name := range []string{versionsDir, stageDir} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o700); err != nil {
			return nil, err
		}
	}
	return &Versions{dir: dir, digests: digests, held: map[string]int{}}, nil
}

// Dir is the directory of a version, which the node may not have.
func (v *Versions) Dir(digest string) string { return filepath.Join(v.dir, versionsDir, digest) }

// Disk is the path of its disk.
func (v *Versions) Disk(digest string) string { return filepath.Join(v.Dir(digest), DiskFile) }

// List returns the digests of those that the node has.
func (v *Versions) List() (digests []string) {
	entries, _ := os.ReadDir(filepath.Join(v.dir, versionsDir))
	for _, entry := range entries {
		digests = append(digests, entry.Name())
	}
	return digests
}

// VolumeOf returns the id of the volume that a version was saved from, or "" if that can't be told.
func (v *Versions) VolumeOf(digest string) string {
	l, _ := readLabel(v.Dir(digest))
	return l.VolumeID
}

// SavedFrom returns the digests of those that were saved from a volume.
func (v *Versions) SavedFrom(id string) []string {
	return slices.DeleteFunc(v.List(), func(digest string) bool { return v.VolumeOf(digest) != id })
}

// Verify returns nil if the node has a good copy of a version. It reads again one that it last read before oldest.
func (v *Versions) Verify(ctx context.Context, digest string, oldest time.Time) error {
	return v.verifyIn(ctx, v.Dir(digest), digest, oldest)
}

func (v *Versions) verifyIn(ctx context.Context, dir, digest string, oldest time.Time) error {
	if _, err := readLabel(dir); err != nil {
		return err
	}
	sum, err := v.digests.Since(ctx, filepath.Join(dir, DiskFile), oldest)
	if err == nil && sum != digest {
		return errors.New("its disk doesn't match its digest")
	}
	return err
}

func readLabel(dir string) (label, error) {
	var l label
	data, err := os.ReadFile(filepath.Join(dir, labelFile))
	if err != nil {
		return l, err
	}
	// Another version may have fields of other types.
	err = json.Unmarshal(data, &l)
	if l.Version > formatVersion {
		return l, warren.Errorf(warren.ErrUnsupported,
			"%s has format version %d, and this release reads version %d, so it needs a later release", dir, l.Version, formatVersion)
	}
	return l, err
}

// Install checks a synced directory of a version's files, and moves it to its place.
func (v *Versions) Install(ctx context.Context, dir, digest string) error {
	if err := v.verifyIn(ctx, dir, digest, time.Time{}); err != nil {
		return err
	}
	defer v.Hold(digest)()
	if v.Verify(ctx, digest, time.Time{}) == nil {
		return os.RemoveAll(dir)
	}
	return capture.Install(dir, v.Dir(digest))
}

// add makes a version of a disk that will never be written again, and holds it until release.
func (v *Versions) add(ctx context.Context, disk string, l label) (digest string, release func(), _ error) {
	staged, err := os.MkdirTemp(filepath.Join(v.dir, stageDir), "version-")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(staged)
	if err := fill(staged, disk, l); err != nil {
		return "", nil, fmt.Errorf("store the volume's disk: %w", err)
	}
	if digest, err = v.digests.Of(ctx, disk); err != nil {
		return "", nil, err
	}
	release = v.Hold(digest)
	if err := v.Install(ctx, staged, digest); err != nil {
		release()
		return "", nil, err
	}
	return digest, release, nil
}

func fill(dir, disk string, l label) error {
	if err := seal(disk); err != nil {
		return err
	}
	if err := os.Link(disk, filepath.Join(dir, DiskFile)); err != nil {
		return err
	}
	if err := durable.Sync(disk); err != nil {
		return err
	}
	l.Version = formatVersion
	data, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, labelFile), data, 0o400)
}

// seal takes a disk back from the hypervisor that wrote it, and lets any read it.
func seal(disk string) error {
	if err := os.Chown(disk, os.Geteuid(), os.Getegid()); err != nil {
		return err
	}
	return os.Chmod(disk, 0o444)
}

// Hold keeps a version from being removed until release.
func (v *Versions) Hold(digest string) (release func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.held[digest]++
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.held[digest]--
		if v.held[digest] == 0 {
			delete(v.held, digest)
		}
	}
}

// RemoveUnless removes a version, unless it is held or isWanted says so. Machines that read it carry on.
func (v *Versions) RemoveUnless(digest string, isWanted func() bool) {
	gone := filepath.Join(v.dir, stageDir, digest)
	v.mu.Lock()
	if v.held[digest] == 0 && !isWanted() {
		_ = os.Rename(v.Dir(digest), gone)
	}
	v.mu.Unlock()
	_ = os.RemoveAll(gone)
}
