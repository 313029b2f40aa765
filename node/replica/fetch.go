package replica

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/replication"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

// The sets of files that nodes send each other, as [replication.Item.Kind] names them.
const (
	imageFiles    = "image"
	snapshotFiles = "snapshot"
	sandboxFiles  = "sandbox"
	volumeFiles   = "volume"
)

const (
	// recentBases is how many unrelated captures a fetch looks in for chunks.
	recentBases = 6
	// abandonedAfter is how long an unfinished fetch is kept.
	abandonedAfter = time.Hour
)

// offer returns the files that another node asks for, if this node's are good.
func (s *Store) offer(ctx context.Context, item replication.Item) (dir string, names []string, err error) {
	if !filepath.IsLocal(item.ID) || !filepath.IsLocal("_"+item.Digest) {
		return "", nil, warren.Invalidf("item", "that names nothing")
	}
	if item.Kind == imageFiles {
		return s.cfg.Images.Files(item.ID)
	}
	if item.Kind == volumeFiles {
		return s.offerVolume(ctx, item)
	}
	dir = s.copyDir(item.ID, item.Digest)
	if item.Kind == snapshotFiles {
		dir = s.snapshotDir(item.ID)
	}
	c, err := s.cfg.Captures.Verify(ctx, dir, item.Digest, time.Time{})
	if err != nil {
		s.replicatorOf(item).Enqueue(item.ID)
		return "", nil, fmt.Errorf("its copy %w", err)
	}
	return dir, c.Names(), nil
}

func (s *Store) replicatorOf(item replication.Item) *Replicator {
	switch item.Kind {
	case sandboxFiles:
		return s.sandboxes
	case volumeFiles:
		return s.volumes
	}
	return s.snapshots
}

// download describes the fetch of one set of files.
type download struct {
	item replication.Item
	// of is the id of the snapshot or sandbox that needs them.
	of      string
	holders []string
	basis   func(name string) replication.Basis
	// install checks what has arrived in dir, gets the contents that its root disk needs, and moves it to its place.
	install func(ctx context.Context, dir string, from images.Peer) error
}

// fetch gets the files from the first holder that has good ones. It goes on if its caller gives up, so that a later request can succeed.
func (s *Store) fetch(ctx context.Context, d download) error {
	name := incomingName(d.item.Kind, d.item.ID, d.item.Digest)
	done := make(chan error, 1)
	go func() {
		_, err := s.fetches.Do(s.ctx, name, nil, func(ctx context.Context, _ func(string)) (struct{}, error) {
			return struct{}{}, s.tryHolders(ctx, d, filepath.Join(s.cfg.IncomingDir, name))
		})
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Store) tryHolders(ctx context.Context, d download, dir string) error {
	// What arrives for a packed root goes elsewhere, so the directory can look abandoned meanwhile.
	s.fetching.Store(dir, nil)
	defer s.fetching.Delete(dir)
	failure := errors.New("no node that is present has a copy")
	for _, node := range s.sources(d.holders) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		if err := os.Chtimes(dir, time.Time{}, time.Now()); err != nil {
			return err
		}
		failure = s.transport.Fetch(ctx, node, d.item, dir, d.basis)
		if failure == nil {
			failure = d.install(ctx, dir, remoteStore{s, node})
			// The next try goes on with the contents that have arrived, which the root keeps.
			if ctx.Err() == nil && !errors.Is(failure, errIncomplete) {
				_ = os.RemoveAll(dir)
			}
		}
		if errors.Is(failure, warren.ErrNoCapacity) {
			removeErr := os.RemoveAll(dir)
			s.cfg.Grew()
			return errors.Join(failure, removeErr)
		}
		if failure == nil {
			s.cfg.Grew()
			s.replicatorOf(d.item).Enqueue(d.of)
			return nil
		}
	}
	return warren.Errorf(warren.ErrUnavailable, "%s", failure.Error())
}

var errIncomplete = errors.New("copy the files of its image")

// complete gives the node the contents of a root that has arrived.
func (s *Store) complete(ctx context.Context, root string, from images.Peer) error {
	if err := s.cfg.Images.Packs.Complete(ctx, root, from, s.cfg.Room); err != nil {
		return fmt.Errorf("%w: %w", errIncomplete, err)
	}
	return nil
}

// sources returns the other holders in a random order, but with those that answer first.
func (s *Store) sources(holders []string) []string {
	holders = s.others(holders)
	rand.Shuffle(len(holders), reflect.Swapper(holders))
	var answering, silent []string
	for _, node := range holders {
		if s.cfg.Cluster.Answers(node) {
			answering = append(answering, node)
		} else {
			silent = append(silent, node)
		}
	}
	return append(answering, silent...)
}

func incomingName(kind, id, digest string) string {
	return fmt.Sprintf("%s-%s-%.23s", kind, id, strings.TrimPrefix(digest, "sha256:"))
}

// fetchCapture puts a capture in its place. related has the directories of those that are likely to be like it.
func (s *Store) fetchCapture(ctx context.Context, item replication.Item, holders []string, place, image string, related []string) error {
	bases := slices.Concat(related, s.recentCaptures())
	basis := func(name string) replication.Basis {
		// A disk is never shared, since a sandbox can boot on the one in its copy.
		b := replication.Basis{Link: name != vmm.DiskFile}
		if found, err := s.cfg.Images.Get(image); err == nil && name == vmm.RootFile {
			b.Paths = []string{found.RootDisk}
		} else if s.cfg.Boot[name] != "" {
			b.Paths = []string{s.cfg.Boot[name]}
		}
		for i, v := range s.catalog.PeekSandbox(item.ID).Volumes {
			if name == vmm.VolumeFile(i) {
				b.Paths = s.disksLike(v.VolumeID)
			}
		}
		for _, dir := range bases {
			b.Paths = append(b.Paths, filepath.Join(dir, name))
		}
		return b
	}
	install := func(ctx context.Context, dir string, from images.Peer) error {
		if err := s.complete(ctx, filepath.Join(dir, vmm.RootFile), from); err != nil {
			return err
		}
		c, err := s.cfg.Captures.Verify(ctx, dir, item.Digest, time.Time{})
		if err != nil {
			return fmt.Errorf("what arrived %w", err)
		}
		if err := s.cfg.Captures.SetPermissions(c); err != nil {
			return err
		}
		return capture.Install(dir, place)
	}
	return s.fetch(ctx, download{item: item, of: item.ID, holders: holders, basis: basis, install: install})
}

func (s *Store) recentCaptures() []string {
	dirs, _ := filepath.Glob(filepath.Join(s.cfg.SnapshotsDir, "*"))
	dirs = append(dirs, s.copiesOf("*")...)
	made := map[string]time.Time{}
	for _, dir := range dirs {
		if info, err := os.Stat(dir); err == nil {
			made[dir] = info.ModTime()
		}
	}
	slices.SortFunc(dirs, func(a, b string) int { return made[b].Compare(made[a]) })
	return dirs[:min(len(dirs), recentBases)]
}

// sweepIncoming removes the unfinished fetches of what is no longer wanted, or that nobody has gone on with.
func (s *Store) sweepIncoming() {
	entries, _ := os.ReadDir(s.cfg.IncomingDir)
	for _, entry := range entries {
		dir := filepath.Join(s.cfg.IncomingDir, entry.Name())
		_, inFlight := s.fetching.Load(dir)
		if !s.wantsIncoming(entry.Name()) || !inFlight && !changedWithin(dir, abandonedAfter) {
			_ = os.RemoveAll(dir)
		}
	}
}

// wantsIncoming reports whether the catalog may still name what is being fetched under an [incomingName].
func (s *Store) wantsIncoming(name string) bool {
	kind, rest, _ := strings.Cut(name, "-")
	id := rest[:max(strings.LastIndex(rest, "-"), 0)]
	if _, err := s.catalog.Snapshot(id); err == nil || kind == imageFiles {
		return true
	}
	if v, err := s.catalog.Volume(id); err == nil {
		return slices.ContainsFunc(v.Versions, func(version catalog.VolumeVersion) bool { return incomingName(kind, id, version.Digest) == name })
	}
	sb, _ := s.catalog.Sandbox(id)
	return slices.ContainsFunc(sb.Replicas, func(c sandbox.Replica) bool { return incomingName(sandboxFiles, id, c.Digest) == name })
}

func changedWithin(dir string, d time.Duration) (changed bool) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		changed = changed || err == nil && time.Since(info.ModTime()) < d
		return nil
	})
	return changed
}
