// Package snapshot gives a node the files that the catalog's snapshots name:
// their images and their captures, from other nodes or a registry if it lacks them.
//
// It is implementation, and no part of Warren's Go API.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node/capture"
)

const (
	// publishedFile marks a capture that the catalog once knew.
	publishedFile = "published"
	// A registry has askWait to say that it still has an image, and is then left alone for askAgainAfter.
	askWait       = 10 * time.Second
	askAgainAfter = time.Hour
)

// Config is where snapshots' files are.
type Config struct {
	// Dir holds a capture for each snapshot that has one.
	Dir string
	// QuarantineDir takes those that the catalog has forgotten.
	QuarantineDir string
	// Current says that the catalog can't be older than the files, so that what it doesn't know was deleted.
	Current  bool
	Catalog  *catalog.Catalog
	Peers    Peers
	Images   *images.Store
	Captures *capture.Store
	// Login returns the registry login that a snapshot names, if any.
	Login func(catalog.Snapshot) (*images.Credentials, error)
	// Grew is called when the cache has.
	Grew func()
	Log  *slog.Logger
}

// Peers gets a snapshot's files from other nodes.
type Peers interface {
	FetchImage(context.Context, catalog.Snapshot) error
	FetchCapture(context.Context, catalog.Snapshot) error
	// Arrived says that the node has got some of a snapshot's files another way.
	Arrived(id string)
}

// Store holds the files of snapshots.
type Store struct {
	cfg Config
	// ctx lasts as long as a pull may.
	ctx    context.Context
	cancel context.CancelFunc

	mu sync.Mutex
	// held has the ids of snapshots whose records are still to come.
	held map[string]bool
	// unobtainable holds when each image was last found missing from its registry.
	unobtainable map[string]time.Time
}

// Open returns the store, after it has quarantined the captures that a catalog from an old backup doesn't know.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, err
	}
	marks, _ := filepath.Glob(filepath.Join(cfg.Dir, "*", publishedFile))
	for _, mark := range marks {
		id := filepath.Base(filepath.Dir(mark))
		if s, err := cfg.Catalog.Snapshot(id); cfg.Current || err == nil && s.Capture != "" {
			continue
		}
		to := filepath.Join(cfg.QuarantineDir, id)
		if err := quarantine(filepath.Dir(mark), to); err != nil {
			return nil, err
		}
		cfg.Log.Warn("the catalog doesn't know this snapshot, so its files were set aside; remove them if they aren't wanted", "dir", to)
	}
	s := &Store{cfg: cfg, held: map[string]bool{}, unobtainable: map[string]time.Time{}}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return s, nil
}

// quarantine moves a capture to where no collection removes it, in place of any that is there.
func quarantine(dir, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	return os.Rename(dir, to)
}

// Catalog returns the one that names the snapshots.
func (s *Store) Catalog() *catalog.Catalog { return s.cfg.Catalog }

// Close ends the pulls.
func (s *Store) Close() { s.cancel() }

// Image returns a snapshot's image, which stays until release.
func (s *Store) Image(ctx context.Context, snapshot catalog.Snapshot) (_ images.Image, release func(), _ error) {
	release = s.cfg.Images.Hold(snapshot.Image)
	image, err := s.cfg.Images.Get(snapshot.Image)
	if errors.Is(err, warren.ErrNotFound) {
		if s.cfg.Catalog.Clustered() {
			err = s.cfg.Peers.FetchImage(ctx, snapshot)
		}
		if err != nil && ctx.Err() == nil && snapshot.DockerImage != "" && snapshot.Capture == "" {
			err = s.pullAgain(ctx, snapshot)
		}
		if err == nil {
			image, err = s.cfg.Images.Get(snapshot.Image)
		}
	}
	if err == nil {
		return image, release, nil
	}
	release()
	if ctx.Err() != nil || errors.Is(err, warren.ErrNoCapacity) {
		return image, nil, err
	}
	if s.nowhere(snapshot) {
		s.noteImage(ctx, snapshot.ID, err)
	}
	return image, nil, warren.Errorf(warren.ErrBootFailed, "the image of snapshot %q is not on the node: %w", snapshot.Name, err)
}

// pullAgain goes on if its caller gives up, so that a later create can succeed.
func (s *Store) pullAgain(ctx context.Context, snapshot catalog.Snapshot) error {
	login, err := s.cfg.Login(snapshot)
	if err != nil {
		return err
	}
	former := images.Former{Ref: snapshot.DockerImage, ID: snapshot.Image, Digest: snapshot.ImageDigest, Packed: len(snapshot.Packs) > 0}
	done := make(chan error, 1)
	go func() {
		_, release, err := s.cfg.Images.PullAgain(s.ctx, snapshot.CreatedBy, former, login)
		if err == nil {
			release()
			s.cfg.Grew()
			s.cfg.Peers.Arrived(snapshot.ID)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Obtainable reports whether every snapshot of an image could pull it again now.
// An image whose registry or login has gone must stay on the node.
func (s *Store) Obtainable(image string) bool {
	s.mu.Lock()
	maps.DeleteFunc(s.unobtainable, func(_ string, asked time.Time) bool { return time.Since(asked) > askAgainAfter })
	_, missing := s.unobtainable[image]
	s.mu.Unlock()
	if missing {
		return false
	}
	ctx, cancel := context.WithTimeout(s.ctx, askWait)
	defer cancel()
	for _, snapshot := range s.cfg.Catalog.Snapshots() {
		if snapshot.Image != image {
			continue
		}
		login, err := s.cfg.Login(snapshot)
		if err == nil {
			err = s.cfg.Images.CanPullAgain(ctx, snapshot.DockerImage, snapshot.ImageDigest, login)
		}
		if err != nil {
			s.cfg.Log.Warn("an image stays in the cache, since it couldn't be pulled again", "image", snapshot.DockerImage, "error", err)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.unobtainable[image] = time.Now()
			return false
		}
	}
	return true
}

// Capture returns a snapshot's capture, checked, or nil if it is only an image.
// Without memory, the capture is as if it held none.
func (s *Store) Capture(ctx context.Context, snapshot catalog.Snapshot, memory bool) (*capture.Capture, error) {
	if snapshot.Capture == "" {
		return nil, nil
	}
	dir := filepath.Join(s.cfg.Dir, snapshot.ID)
	c, err := s.cfg.Captures.Load(ctx, dir, snapshot.Capture, memory)
	heldElsewhere := slices.ContainsFunc(snapshot.Holders, func(name string) bool { return name != s.cfg.Catalog.Self() })
	if errors.Is(err, capture.ErrDamaged) && heldElsewhere {
		if err := s.cfg.Peers.FetchCapture(ctx, snapshot); err != nil {
			return nil, fmt.Errorf("snapshot %q is not whole on node %s: %w", snapshot.Name, s.cfg.Catalog.Self(), err)
		}
		c, err = s.cfg.Captures.Load(ctx, dir, snapshot.Capture, memory)
	}
	if err == nil || ctx.Err() != nil {
		return c, err
	}
	remedy := "delete it, or use another"
	if _, err := s.cfg.Captures.Load(ctx, dir, snapshot.Capture, false); err == nil {
		remedy = "set restore_memory to false to boot from its disk"
	}
	return nil, warren.Errorf(warren.ErrConflict, "snapshot %q %w; %s", snapshot.Name, err, remedy)
}

// CloneBytes is the space that a sandbox of a captured snapshot takes at its start.
func (s *Store) CloneBytes(id string) int64 {
	return s.cfg.Captures.CloneBytes((&capture.Capture{Dir: filepath.Join(s.cfg.Dir, id)}).Disk())
}

// Keep stores a staged capture as a snapshot's, and has commit record it. On error
// the capture is gone.
func (s *Store) Keep(ctx context.Context, id string, c *capture.Capture, commit func() error) error {
	s.hold(id, true)
	defer s.hold(id, false)
	err := s.cfg.Captures.MergeDiffIfLarge(ctx, c, 0)
	if err == nil {
		err = s.cfg.Captures.Finalize(ctx, c, filepath.Join(s.cfg.Dir, id))
	}
	if err == nil {
		err = commit()
	}
	if errors.Is(err, catalog.ErrInDoubt) {
		// The next start keeps it or collects it.
		return err
	} else if err != nil {
		c.Remove()
		return fmt.Errorf("store the snapshot: %w", err)
	}
	Publish(c.Dir)
	return nil
}

// Publish marks a capture as one that the catalog knows.
func Publish(dir string) { _ = os.WriteFile(filepath.Join(dir, publishedFile), nil, 0o600) }

func (s *Store) hold(id string, held bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if held {
		s.held[id] = true
	} else {
		delete(s.held, id)
	}
}

// Collect removes the captures that no snapshot names.
func (s *Store) Collect() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries, err := os.ReadDir(s.cfg.Dir)
	for _, entry := range entries {
		if snapshot, _ := s.cfg.Catalog.Snapshot(entry.Name()); snapshot.Capture == "" && !s.held[entry.Name()] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.cfg.Dir, entry.Name())))
		}
	}
	return err
}
