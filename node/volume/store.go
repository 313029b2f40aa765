package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/template"
)

// Peers are the other nodes.
type Peers interface {
	// FetchVolume gives this node a good copy of a version, if it has none.
	FetchVolume(context.Context, catalog.Volume, catalog.VolumeVersion) error
}

// Config is what a [Store] is made of.
type Config struct {
	// QuarantineDir takes the files that may be newer than the catalog, which has no place for them.
	QuarantineDir string
	Versions      *Versions
	Peers         Peers
	Catalog       *catalog.Catalog
	Captures      *capture.Store
	Templates     *template.Cache
	Booter        boot.Booter
	Capacity      *capacity.Ledger
	// CatalogIsCurrent says that the catalog can't be older than the files.
	CatalogIsCurrent bool
	// RestoredFromBackup says that the catalog has just been put back to an earlier time.
	RestoredFromBackup bool
}

// Store gives out the disks of volumes, and saves them. It is safe for concurrent use.
type Store struct {
	cfg     Config
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// mu guards sessions, and the shared fields of each.
	mu       sync.Mutex
	sessions map[sessionKey]*session
}

// Open ends the helpers of an earlier run, and begins to save what they wrote. The catalog must have had a quorum read.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	s := &Store{cfg: cfg, sessions: map[sessionKey]*session{}}
	if err := s.clearHelpers(ctx); err != nil {
		return nil, err
	}
	if err := s.reviewVersions(ctx); err != nil {
		return nil, err
	}
	if err := s.reviewEdits(); err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	s.running.Go(s.saveAbandoned)
	return s, nil
}

// Close ends the helpers. The next start saves what they have written.
func (s *Store) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Store) in(names ...string) string {
	return filepath.Join(append([]string{s.cfg.Versions.dir}, names...)...)
}

// Attach puts the disk of a volume's current version at path, and returns the version's digest.
// A writable disk is a copy, which is synced, though its name is not.
func (s *Store) Attach(ctx context.Context, id, path string, readOnly bool) (digest string, _ error) {
	for {
		v, err := s.cfg.Catalog.Volume(id)
		if err != nil {
			return "", err
		}
		version, err := s.cfg.Catalog.CurrentVersion(v)
		if err != nil {
			return "", err
		}
		err = s.attach(ctx, v, version, path, readOnly)
		if err == nil {
			return version.Digest, nil
		}
		// A newer save may have replaced the version meanwhile.
		if now, _ := s.cfg.Catalog.Volume(id); ctx.Err() != nil || now.Newest().Digest == v.Newest().Digest {
			return "", fmt.Errorf("get volume %q: %w", v.Name, err)
		}
	}
}

func (s *Store) attach(ctx context.Context, v catalog.Volume, version catalog.VolumeVersion, path string, readOnly bool) error {
	source := ""
	if version.Digest != "" {
		defer s.cfg.Versions.Hold(version.Digest)()
		if err := s.cfg.Peers.FetchVolume(ctx, v, version); err != nil {
			return err
		}
		source = s.cfg.Versions.Disk(version.Digest)
	}
	return Replace(path, func(staged string) error {
		if readOnly && source != "" {
			return cowfs.Link(ctx, source, staged)
		}
		if err := s.cfg.Captures.DiskFrom(ctx, source, staged, v.SizeBytes); err != nil {
			return err
		}
		if readOnly {
			return seal(staged)
		}
		return durable.Sync(staged)
	})
}

// Replace has write make a file, and then gives it a name in one step.
func Replace(path string, write func(staged string) error) error {
	staged := path + ".new"
	// A rename leaves both names if they are of one file.
	defer os.Remove(staged)
	if err := os.RemoveAll(staged); err != nil {
		return err
	}
	if err := write(staged); err != nil {
		return err
	}
	return os.Rename(staged, path)
}

// Written is a writer's copy of a volume, which no machine has any more.
type Written struct {
	VolumeID, Disk string
	By             catalog.Writer
	// Clean says that its guest left nothing in its journal.
	Clean bool
}

// Save makes a copy the volume's newest version. The disk keeps its name, and must never be written again.
func (s *Store) Save(ctx context.Context, w Written) error {
	v, err := s.cfg.Catalog.Volume(w.VolumeID)
	if err != nil {
		return err
	}
	if err := s.save(ctx, v, w); err != nil {
		return fmt.Errorf("save volume %q: %w", v.Name, s.cfg.Capacity.Explain(err))
	}
	return nil
}

func (s *Store) save(ctx context.Context, v catalog.Volume, w Written) error {
	if err := s.makeMountable(ctx, v, w); err != nil {
		return err
	}
	savedAt := time.Now().UTC()
	digest, release, err := s.cfg.Versions.add(ctx, w.Disk, label{VolumeID: v.ID, SavedAt: savedAt})
	if err != nil {
		return err
	}
	defer release()
	if err := s.cfg.Booter.Faults.Check("save volume"); err != nil {
		return err
	}
	return s.cfg.Catalog.SaveVolume(catalog.WaitForOutcome(ctx), v.ID, w.By, digest, savedAt)
}

// makeMountable readies a disk for readers, who can't replay its journal.
func (s *Store) makeMountable(ctx context.Context, v catalog.Volume, w Written) error {
	var st syscall.Stat_t
	if err := syscall.Stat(w.Disk, &st); err != nil {
		return err
	}
	// With another name it is part of a capture or a version, and so is both clean and not to be written. So is one that is sealed.
	if st.Nlink > 1 || st.Mode&syscall.S_IWUSR == 0 {
		return nil
	}
	if err := cowfs.ReadyDisk(w.Disk, v.SizeBytes); err != nil || w.Clean {
		return err
	}
	err := s.replayJournal(ctx, v, w.Disk)
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		// It is all that there is, and a sandbox that has it may be able to mend it.
		s.cfg.Booter.Log.Warn("a volume is saved as its writer left it, since it can't be mounted", "volume", v.ID, "error", refusal)
		return nil
	}
	return err
}

// replayJournal has a helper mount a disk, and leave it clean. That needs no room on the node, since a machine has just ended.
func (s *Store) replayJournal(ctx context.Context, v catalog.Volume, disk string) error {
	h, err := s.startHelper(ctx, v, disk, false)
	if err != nil {
		return err
	}
	shutDownErr := h.shutDown(ctx)
	if err := h.destroy(); err != nil {
		return err
	}
	return shutDownErr
}

var errClosing = warren.Errorf(warren.ErrUnavailable, "the node is shutting down")
