package replica

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/replication"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node/volume"
	"github.com/warren-sandbox/warren/sandbox"
)

// FetchVolume gives this node a good copy of a volume's version, if it has none.
func (s *Store) FetchVolume(ctx context.Context, v catalog.Volume, version catalog.VolumeVersion) error {
	own := s.cfg.Volumes.Verify(ctx, version.Digest, time.Time{})
	if own == nil || ctx.Err() != nil {
		return own
	}
	if len(s.others(version.Holders)) == 0 && slices.Contains(version.Holders, s.self) {
		return fmt.Errorf("this node's copy is damaged, and no other node has one: %w", own)
	}
	basis := func(name string) replication.Basis {
		if name != volume.DiskFile {
			return replication.Basis{}
		}
		return replication.Basis{Paths: s.disksLike(v.ID)}
	}
	install := func(ctx context.Context, dir string, _ images.Peer) error {
		return s.cfg.Volumes.Install(ctx, dir, version.Digest)
	}
	item := replication.Item{Kind: volumeFiles, ID: v.ID, Digest: version.Digest}
	return s.fetch(ctx, download{item: item, of: v.ID, holders: version.Holders, basis: basis, install: install})
}

func (s *Store) offerVolume(ctx context.Context, item replication.Item) (dir string, names []string, _ error) {
	if err := s.cfg.Volumes.Verify(ctx, filepath.Base(item.Digest), time.Time{}); err != nil {
		s.volumes.Enqueue(item.ID)
		return "", nil, fmt.Errorf("its copy can't be used: %w", err)
	}
	return s.cfg.Volumes.Dir(filepath.Base(item.Digest)), volume.Files(), nil
}

// disksLike returns the paths where this node may have versions of a volume, or of the one that it is a clone of.
func (s *Store) disksLike(id string) (paths []string) {
	v, _ := s.catalog.Volume(id)
	source, _ := s.catalog.Volume(v.SourceVolumeID)
	for _, version := range slices.Concat(v.Versions, source.Versions) {
		paths = append(paths, s.cfg.Volumes.Disk(version.Digest))
	}
	for _, digest := range s.cfg.Volumes.SavedFrom(id) {
		paths = append(paths, s.cfg.Volumes.Disk(digest))
	}
	return paths
}

// collectVolumes removes the versions that are of no more use here. unwantedSince has when each was first found to be.
func (s *Store) collectVolumes(unwantedSince map[string]time.Time) map[string]time.Time {
	left := map[string]time.Time{}
	for _, digest := range s.cfg.Volumes.List() {
		s.cfg.Volumes.RemoveUnless(digest, func() bool {
			wanted, useful := s.judgeVersion(digest)
			if wanted {
				return true
			}
			left[digest] = unwantedSince[digest]
			if left[digest].IsZero() {
				left[digest] = time.Now()
			}
			return useful && time.Since(left[digest]) < basisLife
		})
	}
	return left
}

// judgeVersion reports whether the node must keep a version, and if not whether that may yet save it a fetch.
func (s *Store) judgeVersion(digest string) (wanted, useful bool) {
	isHere := func(sb sandbox.Record) bool { return sb.Node == s.self }
	for _, v := range s.catalog.VolumesWith(digest) {
		version, _ := versionOf(v, digest)
		// With no claim at all, this may be the only copy.
		isClaimed := slices.Contains(version.Holders, s.self) || len(s.others(version.Holders)) == 0
		if isClaimed || slices.ContainsFunc(s.catalog.SandboxesWithVolume(v.ID), isHere) {
			return true, true
		}
		useful = true
	}
	if useful {
		return false, true
	}
	// The next version is mostly the same.
	v, err := s.catalog.Volume(s.cfg.Volumes.VolumeOf(digest))
	return false, err == nil && !exists(s.cfg.Volumes.Dir(v.Newest().Digest))
}

func versionOf(v catalog.Volume, digest string) (_ catalog.VolumeVersion, position int) {
	position = slices.IndexFunc(v.Versions, func(version catalog.VolumeVersion) bool { return version.Digest == digest })
	if position < 0 {
		return catalog.VolumeVersion{}, position
	}
	return v.Versions[position], position
}

// volumeKind is the [Kind] of volumes, whose items are their versions.
type volumeKind struct{ *Store }

func (k volumeKind) Recorded() (ids []string) {
	for _, v := range k.catalog.Volumes() {
		ids = append(ids, v.ID)
	}
	return ids
}

// Local has nothing to add, since a volume's files come only with a change of its record or a fetch.
func (volumeKind) Local() []string { return nil }

func (k volumeKind) Items(id string) (items []Item) {
	v, _ := k.catalog.Volume(id)
	if k.neverClustered() {
		return nil
	}
	for _, version := range v.Versions {
		items = append(items, &volumeItem{store: k.Store, volume: v, version: version})
	}
	return items
}

// Collect leaves the files to [Store.collectVolumes], since clones share them.
func (volumeKind) Collect(string) (left bool) { return false }

// volumeItem is one version of a volume.
type volumeItem struct {
	store   *Store
	volume  catalog.Volume
	version catalog.VolumeVersion
}

func (i *volumeItem) Placement() Placement {
	return Placement{ID: i.volume.ID, Holders: i.version.Holders, Wanted: i.store.catalog.Replicas(false)}
}

func (i *volumeItem) Verify(ctx context.Context) (good bool, err error) {
	damage := i.store.cfg.Volumes.Verify(ctx, i.version.Digest, scrubbedSince())
	if damage != nil && !os.IsNotExist(damage) && ctx.Err() == nil {
		i.store.cfg.Log.Warn("this node's copy of a volume is damaged", "volume", i.volume.ID, "error", damage)
	}
	return damage == nil, nil
}

// UpdateHolders also drops the older version once the newest has its replicas.
func (i *volumeItem) UpdateHolders(ctx context.Context, edit func(Placement) []string) error {
	s := i.store
	updated, err := s.catalog.UpdateVolume(ctx, i.volume.ID, func(v *catalog.Volume) error {
		version, position := versionOf(*v, i.version.Digest)
		if position < 0 {
			return nil
		}
		now := volumeItem{store: s, volume: *v, version: version}
		v.Versions[position].Holders = edit(now.Placement())
		if len(s.catalog.Present(v.Newest().Holders)) >= s.catalog.Replicas(false) {
			v.Versions = v.Versions[:1]
		}
		return nil
	})
	if version, position := versionOf(updated, i.version.Digest); position >= 0 {
		i.version = version
	}
	return err
}

func (i *volumeItem) Fetch(ctx context.Context) error {
	return i.store.FetchVolume(ctx, i.volume, i.version)
}
