package replica

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/replication"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/snapshot"
	"github.com/warren-sandbox/warren/node/vmm"
)

// relatedSnapshots is how many other versions of a snapshot a fetch looks in for chunks.
const relatedSnapshots = 2

var errDamagedImage = errors.New("its image doesn't match its digest")

// Arrived says that the node has got some of a snapshot's files another way, and may now hold it.
func (s *Store) Arrived(id string) { s.snapshots.Enqueue(id) }

// FetchImage gets a snapshot's image from another node. Any node that holds a snapshot on the image has it.
func (s *Store) FetchImage(ctx context.Context, snap catalog.Snapshot) error {
	holders := slices.Clone(snap.Holders)
	for _, other := range s.catalog.Snapshots() {
		if other.Image == snap.Image {
			holders = append(holders, other.Holders...)
		}
	}
	if len(s.others(holders)) == 0 {
		holders = slices.Clone(s.snapshots.storage().Able)
	}
	slices.Sort(holders)
	basis := func(string) replication.Basis {
		b := replication.Basis{Link: true}
		for _, dir := range s.recentCaptures() {
			b.Paths = append(b.Paths, filepath.Join(dir, vmm.RootFile))
		}
		return b
	}
	install := func(ctx context.Context, dir string, from images.Peer) error {
		image, err := images.ReadDir(dir)
		if err != nil {
			return err
		}
		if err := s.complete(ctx, image.RootDisk, from); err != nil {
			return err
		}
		if _, err := s.checkRoot(ctx, snap, image); err != nil {
			return err
		}
		return s.cfg.Images.Receive(ctx, snap.Image, dir, from)
	}
	item := replication.Item{Kind: imageFiles, ID: snap.Image}
	return s.fetch(ctx, download{item: item, of: snap.ID, holders: slices.Compact(holders), basis: basis, install: install})
}

// checkRoot returns what stands for an image's root disk in a snapshot's record, and an error if the disk is not as it should be.
func (s *Store) checkRoot(ctx context.Context, snap catalog.Snapshot, image images.Image) (string, error) {
	sum, err := s.cfg.Captures.Digests.Since(ctx, image.RootDisk, scrubbedSince())
	want := cmp.Or(image.RootDigest, snap.RootDigest)
	if err == nil && want != "" && sum != want {
		err = errDamagedImage
	}
	if err != nil || !image.Packed() {
		return sum, err
	}
	err = s.cfg.Images.Packs.Verify(ctx, image.RootDisk, scrubbedSince())
	if errors.Is(err, packs.ErrDamaged) {
		err = errDamagedImage
	}
	// Nodes that each pulled the image have packed it in their own ways.
	return image.ID, err
}

// FetchCapture gets a snapshot's disk and memory from another node.
func (s *Store) FetchCapture(ctx context.Context, snap catalog.Snapshot) error {
	dir := s.snapshotDir(snap.ID)
	// What is left of a damaged one is as good a start as any.
	related := append(s.capturesLike(snap), dir)
	item := replication.Item{Kind: snapshotFiles, ID: snap.ID, Digest: snap.Capture}
	if err := s.fetchCapture(ctx, item, snap.Holders, dir, snap.Image, related); err != nil {
		return err
	}
	snapshot.Publish(dir)
	return nil
}

// capturesLike returns the directories of this node's captures that have the same source or name as a snapshot.
func (s *Store) capturesLike(snap catalog.Snapshot) (dirs []string) {
	if snap.SourceSandboxID != "" {
		dirs = s.copiesOf(snap.SourceSandboxID)
	}
	related := slices.DeleteFunc(s.catalog.Snapshots(), func(other catalog.Snapshot) bool {
		held := other.Capture != "" && slices.Contains(other.Holders, s.self)
		sameSource := snap.SourceSandboxID != "" && other.SourceSandboxID == snap.SourceSandboxID
		sameName := other.Name == snap.Name && other.CreatedBy == snap.CreatedBy
		return !held || !sameSource && !sameName
	})
	slices.SortFunc(related, func(a, b catalog.Snapshot) int { return b.CreatedAt.Compare(a.CreatedAt) })
	for _, other := range related[:min(len(related), relatedSnapshots)] {
		dirs = append(dirs, s.snapshotDir(other.ID))
	}
	return dirs
}

// snapshotKind is the [Kind] of snapshots. Each is one item: its image, and any capture.
type snapshotKind struct{ *Store }

func (k snapshotKind) Recorded() (ids []string) {
	for _, snap := range k.catalog.Snapshots() {
		ids = append(ids, snap.ID)
	}
	return ids
}

// Local has nothing to add, since a snapshot's files come only with a change of its record or a fetch.
func (snapshotKind) Local() []string { return nil }

func (k snapshotKind) Items(id string) []Item {
	snap, err := k.catalog.Snapshot(id)
	if err != nil || snap.Status != warren.SnapshotReady || k.neverClustered() {
		return nil
	}
	return []Item{&snapshotItem{store: k.Store, record: snap}}
}

// Collect leaves the files to the node's own collection, since snapshots share images, and to [Store.Cached].
func (snapshotKind) Collect(string) (left bool) { return false }

// snapshotItem is a snapshot that is ready.
type snapshotItem struct {
	store  *Store
	record catalog.Snapshot

	// The rest is what Verify found.
	rootDigest           string
	capture              *capture.Capture
	imageErr, captureErr error
}

func (i *snapshotItem) Placement() Placement { return i.placementOf(i.record) }

func (i *snapshotItem) placementOf(snap catalog.Snapshot) Placement {
	p := Placement{ID: snap.ID, Holders: snap.Holders, Wanted: i.store.catalog.Replicas(snap.Throwaway), KeepsSurplus: true}
	if snap.Evicted && i.mayEvict(snap) {
		p.Wanted = 0
	}
	return p
}

func (i *snapshotItem) mayEvict(snap catalog.Snapshot) bool {
	return snap.Evictable && !i.store.catalog.SnapshotInUse(snap.ID)
}

func (i *snapshotItem) good() bool { return i.imageErr == nil && i.captureErr == nil }

func (i *snapshotItem) Verify(ctx context.Context) (good bool, err error) {
	s, snap := i.store, i.record
	var image images.Image
	image, i.imageErr = s.cfg.Images.Get(snap.Image)
	if i.imageErr == nil {
		i.rootDigest, i.imageErr = s.checkRoot(ctx, snap, image)
	}
	if snap.Capture != "" {
		i.capture, i.captureErr = s.cfg.Captures.Verify(ctx, s.snapshotDir(snap.ID), snap.Capture, scrubbedSince())
	}
	if !i.good() && ctx.Err() == nil && slices.Contains(snap.Holders, s.self) {
		s.cfg.Log.Warn("this node no longer has a whole copy of a snapshot", "snapshot", snap.ID, "error", cmp.Or(i.imageErr, i.captureErr))
	}
	return i.good(), nil
}

// UpdateHolders also records what the first holder learns from the files, and drops a damaged image that another node can replace.
func (i *snapshotItem) UpdateHolders(ctx context.Context, edit func(Placement) []string) error {
	s := i.store
	firstToRead := i.good() && i.record.RootDigest == ""
	if firstToRead || !slices.Equal(edit(i.Placement()), i.record.Holders) {
		updated, err := s.catalog.UpdateSnapshot(ctx, i.record.ID, func(snap *catalog.Snapshot) error {
			snap.Holders = edit(i.placementOf(*snap))
			snap.Replicas = min(len(snap.Holders), 1)
			snap.Evicted = errors.Is(i.imageErr, warren.ErrNotFound) && i.mayEvict(*snap)
			if i.good() {
				snap.RootDigest = cmp.Or(snap.RootDigest, i.rootDigest)
				snap.Needs = i.capture.Needs()
			}
			return nil
		})
		if err != nil {
			return err
		}
		i.record = updated
	}
	if !errors.Is(i.imageErr, errDamagedImage) || len(s.others(i.record.Holders)) == 0 {
		return nil
	}
	if dropped := s.cfg.Images.Drop(i.record.Image); !dropped {
		return i.imageErr
	}
	return nil
}

func (i *snapshotItem) Fetch(ctx context.Context) error {
	if i.imageErr != nil {
		if err := i.store.FetchImage(ctx, i.record); err != nil {
			return err
		}
	}
	if i.captureErr != nil {
		return i.store.FetchCapture(ctx, i.record)
	}
	return nil
}
