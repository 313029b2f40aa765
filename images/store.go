package images

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/internal/space"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/internal/flight"
)

// A store's directories.
const (
	disksDir  = "disks"
	layersDir = "layers"
	// stageDir holds work in progress, and is emptied at each start.
	stageDir = "stage"
)

// Config says where a store is, and where it looks for images.
type Config struct {
	Dir string
	// Mirrors holds, by a registry's host, the URLs to try before it.
	Mirrors map[string][]string
	// Insecure lists the registries that speak plain HTTP. Those on loopback may anyway.
	Insecure []string
	// Containerd is the socket of a daemon to look in before any registry.
	Containerd          string
	ContainerdNamespace string
	// Reach says where pulls may send requests.
	Reach Reach
	// Floor, if set, bounds pulls and imports.
	Floor Floor
}

// Store holds images. Those that it returns are safe from [Store.Collect] until
// they are released.
type Store struct {
	dir        string
	registries *registries
	daemon     *daemon
	floor      Floor
	builds     flight.Group[struct{}]
	downloads  flight.Group[struct{}]

	mu sync.Mutex
	// held counts the uses of images and layers, by their names on disk.
	held map[string]int
}

// Open makes or opens a store. Only one process may have it open.
func Open(c Config) (_ *Store, err error) {
	s := &Store{dir: c.Dir, floor: c.Floor, held: map[string]int{}}
	if s.floor == nil {
		s.floor = noFloor{}
	}
	if s.registries, err = newRegistries(c.Mirrors, c.Insecure, c.Reach); err != nil {
		return nil, err
	}
	if err := os.RemoveAll(filepath.Join(c.Dir, stageDir)); err != nil {
		return nil, err
	}
	for _, dir := range []string{disksDir, layersDir, stageDir} {
		if err := os.MkdirAll(filepath.Join(c.Dir, dir), 0o700); err != nil {
			return nil, err
		}
	}
	if c.Containerd != "" {
		s.daemon, err = dialDaemon(c.Containerd, c.ContainerdNamespace)
	}
	return s, err
}

// Close drops the store's connections.
func (s *Store) Close() {
	s.registries.client.CloseIdleConnections()
	if s.daemon != nil {
		_ = s.daemon.conn.Close()
	}
}

// Get returns an image that the store holds, or [warren.ErrNotFound].
func (s *Store) Get(id string) (Image, error) {
	if !validID(id) {
		return Image{}, warren.Errorf(warren.ErrNotFound, "%q is no image id", id)
	}
	return ReadDir(filepath.Join(s.dir, disksDir, id))
}

// Link adds the image that [BuildDir] made in dir. The store's copy stays when
// that directory changes.
func (s *Store) Link(ctx context.Context, dir string) (_ Image, release func(), _ error) {
	r, err := readRecord(dir)
	if err != nil {
		return Image{}, nil, err
	}
	return s.obtain(r.ID, func() error {
		return s.add(r, func(disk string) error { return cowfs.Share(ctx, filepath.Join(dir, rootDiskFile), disk) })
	})
}

// obtain holds an image, and calls build if the store lacks it.
func (s *Store) obtain(id string, build func() error) (Image, func(), error) {
	release := s.Hold(id)
	image, err := s.Get(id)
	if errors.Is(err, warren.ErrNotFound) {
		if err = build(); err == nil {
			image, err = s.Get(id)
		}
	}
	if err != nil {
		release()
		return Image{}, nil, space.Explain(err)
	}
	return image, release, nil
}

// add puts an image in the store, whole or not at all.
func (s *Store) add(r record, writeDisk func(path string) error) error {
	stage, err := os.MkdirTemp(filepath.Join(s.dir, stageDir), "image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	disk := filepath.Join(stage, rootDiskFile)
	if err := writeDisk(disk); err != nil {
		return err
	}
	if err := durable.Sync(disk); err != nil {
		return err
	}
	if err := r.write(stage); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.Get(r.ID); err == nil {
		return nil
	}
	dir := filepath.Join(s.dir, disksDir, r.ID)
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return durable.Rename(stage, dir)
}

// Files returns the directory of an image that the store holds, and the names in it. The root disk is last.
func (s *Store) Files(id string) (dir string, names []string, _ error) {
	image, err := s.Get(id)
	return filepath.Dir(image.RootDisk), []string{recordFile, rootDiskFile}, err
}

// Receive adds the image of that id from a directory on the same filesystem that has its [Store.Files].
func (s *Store) Receive(ctx context.Context, id, dir string) error {
	r, err := readRecord(dir)
	if err != nil {
		return err
	}
	if r.ID != id {
		return fmt.Errorf("%s holds image %s, not %s", dir, r.ID, id)
	}
	return s.add(r, func(disk string) error { return cowfs.Share(ctx, filepath.Join(dir, rootDiskFile), disk) })
}

// Drop removes an image that is not held. Machines that run on it carry on.
func (s *Store) Drop(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !validID(id) || s.held[id] != 0 {
		return false
	}
	return os.RemoveAll(filepath.Join(s.dir, disksDir, id)) == nil
}
