package images

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/internal/space"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/internal/flight"
)

// A store's directories, besides those of its packs.
const (
	disksDir    = "disks"
	listingsDir = "listings"
	// stageDir holds work in progress, and is emptied at each start.
	stageDir = "stage"
	// layersDir is a cache of whole layers, which earlier releases leave behind.
	layersDir = "layers"
)

// Config says where a store is, and where it looks for images.
type Config struct {
	Dir string
	// Roots lists the root disks outside Dir, on its filesystem. The store removes any file's content that no root needs.
	Roots []string
	// Mirrors holds, by a registry's host, the URLs to try before it.
	Mirrors map[string][]string
	// Helpers holds, by a registry's host, the name of the Docker credential helper for pulls that have no login.
	Helpers map[string]string
	// Insecure lists the registries that speak plain HTTP. Those on loopback may anyway.
	Insecure []string
	// Containerd is the socket of a daemon to look in before any registry.
	Containerd          string
	ContainerdNamespace string
	// Reach says where pulls may send requests.
	Reach Reach
	// Floor, if set, bounds pulls and imports.
	Floor Floor
	// Flatten, if set, says when a new image must be flattened.
	Flatten func() bool
	// OwnLayersOnly is that of [packs.Image], for new images.
	OwnLayersOnly bool
}

// Store holds images. Those that it returns are safe from [Store.Collect] until
// they are released.
type Store struct {
	// Packs has the contents of the packed images.
	Packs *packs.Store
	// Peers, if it is set before the first pull, is asked for a layer before its registry is.
	Peers Peers

	cfg        Config
	registries *registries
	daemon     *daemon
	builds     flight.Group[struct{}]
	turns      turns

	mu sync.Mutex
	// held counts the uses of images and listings, by their names on disk.
	held map[string]int
	// pending has the listings that pulls have stored, and that no image names yet.
	pending map[string]bool
}

// Open makes or opens a store. Only one process may have it open.
func Open(c Config) (_ *Store, err error) {
	if c.Floor == nil {
		c.Floor = noFloor{}
	}
	s := &Store{cfg: c, held: map[string]int{}, pending: map[string]bool{}}
	if s.registries, err = newRegistries(c); err != nil {
		return nil, err
	}
	for _, dir := range []string{stageDir, layersDir} {
		if err := os.RemoveAll(s.in(dir)); err != nil {
			return nil, err
		}
	}
	for _, dir := range []string{disksDir, listingsDir, stageDir} {
		if err := os.MkdirAll(s.in(dir), 0o700); err != nil {
			return nil, err
		}
	}
	disks, err := os.ReadDir(s.in(disksDir))
	if err != nil {
		return nil, err
	}
	roots := slices.Clone(c.Roots)
	for _, disk := range disks {
		if disk.IsDir() {
			roots = append(roots, s.in(disksDir, disk.Name(), PackedRootFile))
		}
	}
	if s.Packs, err = packs.Open(c.Dir, roots); err != nil {
		return nil, err
	}
	if c.Containerd != "" {
		s.daemon, err = dialDaemon(c.Containerd, c.ContainerdNamespace)
	}
	return s, err
}

func (s *Store) in(names ...string) string { return filepath.Join(s.cfg.Dir, filepath.Join(names...)) }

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
	image, err := ReadDir(s.in(disksDir, id))
	if err != nil {
		return Image{}, err
	}
	err = s.Packs.Check(image.RootDisk, image.Packs)
	if errors.Is(err, packs.ErrDamaged) {
		return Image{}, warren.Errorf(warren.ErrNotFound, "the image %w; pull it again", err)
	}
	return image, err
}

// Link adds the image that [BuildDir] made in dir. The store's copy stays when
// that directory changes.
func (s *Store) Link(ctx context.Context, dir string) (_ Image, release func(), _ error) {
	r, err := readRecord(dir)
	if err != nil {
		return Image{}, nil, err
	}
	return s.obtain(ctx, r.ID, func() error { return s.addFrom(ctx, r, dir) })
}

// obtain holds an image, and calls build if the store lacks it.
func (s *Store) obtain(ctx context.Context, id string, build func() error) (Image, func(), error) {
	release := s.Hold(id)
	image, err := s.Get(id)
	if errors.Is(err, warren.ErrNotFound) {
		// What is left of a damaged one must not be taken for sound.
		_ = s.Packs.Verify(ctx, s.in(disksDir, id, PackedRootFile), time.Now())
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

// add puts an image in the store, whole or not at all. writeDisk makes its root disk in a directory, and returns its record.
func (s *Store) add(writeDisk func(dir string) (record, error)) error {
	stage, err := os.MkdirTemp(s.in(stageDir), "image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	r, err := writeDisk(stage)
	if err != nil {
		return err
	}
	if err := s.Packs.Keep(filepath.Join(stage, r.rootFile())); err != nil {
		return err
	}
	if err := r.write(stage); err != nil {
		return err
	}
	return s.install(stage, r)
}

func (s *Store) install(stage string, r record) error {
	// A look at a damaged image can take long, and so comes first without the lock.
	_, _ = s.Get(r.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, listing := range r.Listings {
		delete(s.pending, listing.Pack)
	}
	if _, err := s.Get(r.ID); err == nil {
		return nil
	}
	if err := os.RemoveAll(s.in(disksDir, r.ID)); err != nil {
		return err
	}
	return durable.Rename(stage, s.in(disksDir, r.ID))
}

// addFrom adds the image in a directory.
func (s *Store) addFrom(ctx context.Context, r record, dir string) error {
	return s.add(func(stage string) (record, error) {
		disk := filepath.Join(stage, r.rootFile())
		if err := cowfs.Share(ctx, filepath.Join(dir, r.rootFile()), disk); err != nil {
			return r, err
		}
		return r, durable.Sync(disk)
	})
}

// Files returns the directory of an image that the store holds, and the names in it. The root disk is last.
func (s *Store) Files(id string) (dir string, names []string, _ error) {
	image, err := s.Get(id)
	return filepath.Dir(image.RootDisk), []string{recordFile, filepath.Base(image.RootDisk)}, err
}

// Receive adds the image of that id from a directory on the same filesystem that has its [Store.Files].
// The caller has completed its packs. from is the node that it came from.
func (s *Store) Receive(ctx context.Context, id, dir string, from Peer) error {
	r, err := readRecord(dir)
	if err != nil {
		return err
	}
	if r.ID != id {
		return fmt.Errorf("%s holds image %s, not %s", dir, r.ID, id)
	}
	for _, listing := range r.Listings {
		release := s.hold(listing.Pack)
		defer release()
		s.copyListing(ctx, listing.Pack, from)
	}
	return s.addFrom(ctx, r, dir)
}

// Drop removes an image that is not held. Machines that run on it carry on.
func (s *Store) Drop(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !validID(id) || s.held[id] != 0 {
		return false
	}
	return os.RemoveAll(s.in(disksDir, id)) == nil
}
