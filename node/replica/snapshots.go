package replica

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/replication"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/snapshot"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

// FetchImage is [snapshot.Peers]'s. Any node that has a disk on the image has it too.
func (r *Replicator) FetchImage(ctx context.Context, s catalog.Snapshot) error {
	holders := s.Holders
	for _, other := range r.catalog.Snapshots() {
		if other.Image == s.Image {
			holders = append(holders, other.Holders...)
		}
	}
	if len(r.others(holders)) == 0 {
		holders = r.storage().Able
	}
	slices.Sort(holders)
	return r.fetch(ctx, s.ID, replication.Item{Kind: imageItem, ID: s.Image}, slices.Compact(slices.Clone(holders)), func(string) replication.Basis {
		b := replication.Basis{Link: true}
		for _, dir := range r.recentCaptures() {
			b.Paths = append(b.Paths, filepath.Join(dir, vmm.RootFile))
		}
		return b
	}, func(ctx context.Context, dir string) error {
		image, err := images.ReadDir(dir)
		if err == nil {
			_, err = r.checkRoot(ctx, s, image)
		}
		if err != nil {
			return err
		}
		return r.cfg.Images.Receive(ctx, s.Image, dir)
	})
}

var errDamagedImage = errors.New("its image doesn't match its digest")

func (r *Replicator) checkRoot(ctx context.Context, s catalog.Snapshot, image images.Image) (string, error) {
	sum, err := r.cfg.Captures.Digests.Since(ctx, image.RootDisk, scrubbedSince())
	if err == nil && s.RootDigest != "" && sum != s.RootDigest {
		err = errDamagedImage
	}
	return sum, err
}

// FetchCapture is [snapshot.Peers]'s.
func (r *Replicator) FetchCapture(ctx context.Context, s catalog.Snapshot) error {
	var related []string
	if s.SourceSandboxID != "" {
		related = r.copiesOf(s.SourceSandboxID)
	}
	kin := slices.DeleteFunc(r.catalog.Snapshots(), func(other catalog.Snapshot) bool {
		return !slices.Contains(other.Holders, r.self) || other.Capture == "" ||
			(s.SourceSandboxID == "" || other.SourceSandboxID != s.SourceSandboxID) && (other.Name != s.Name || other.CreatedBy != s.CreatedBy)
	})
	slices.SortFunc(kin, func(a, b catalog.Snapshot) int { return b.CreatedAt.Compare(a.CreatedAt) })
	for _, other := range kin[:min(len(kin), 2)] {
		related = append(related, r.snapshotDir(other.ID))
	}
	// What is left of a damaged one is as good a start as any.
	related = append(related, r.snapshotDir(s.ID))
	err := r.fetchCapture(ctx, replication.Item{Kind: snapshotItem, ID: s.ID, Digest: s.Capture}, s.Holders, r.snapshotDir(s.ID), s.Image, related)
	if err == nil {
		snapshot.Publish(r.snapshotDir(s.ID))
	}
	return err
}

func (r *Replicator) tendSnapshot(s catalog.Snapshot) (held bool, err error) {
	if s.Status != warren.SnapshotReady {
		return false, nil
	}
	var (
		root       string
		c          *capture.Capture
		captureErr error
	)
	image, imageErr := r.cfg.Images.Get(s.Image)
	if imageErr == nil {
		root, imageErr = r.checkRoot(r.ctx, s, image)
	}
	if s.Capture != "" {
		c, captureErr = r.cfg.Captures.Verify(r.ctx, r.snapshotDir(s.ID), s.Capture, scrubbedSince())
	}
	if r.ctx.Err() != nil {
		return false, nil
	}
	held = imageErr == nil && captureErr == nil
	claims := slices.Contains(s.Holders, r.self)
	if claims && !held {
		r.cfg.Log.Warn("this node no longer has a whole copy of a snapshot", "snapshot", s.ID, "error", cmp.Or(imageErr, captureErr))
	}
	if held != claims || held && s.RootDigest == "" {
		s, err = r.catalog.UpdateSnapshot(r.ctx, s.ID, func(s *catalog.Snapshot) error {
			s.Holders = r.claimed(s.Holders, held)
			s.Replicas, s.Evicted = min(len(s.Holders), 1), errors.Is(imageErr, warren.ErrNotFound) && s.Evictable && !r.catalog.SnapshotInUse(s.ID)
			if held {
				s.RootDigest, s.Needs = cmp.Or(s.RootDigest, root), c.Needs()
			}
			return nil
		})
	}
	if errors.Is(imageErr, errDamagedImage) && len(r.others(s.Holders)) > 0 && !r.cfg.Images.Drop(s.Image) {
		return true, imageErr
	}
	evicted := s.Evicted && s.Evictable && !r.catalog.SnapshotInUse(s.ID)
	if err != nil || evicted || !r.isTurn(s.ID, s.Holders, r.catalog.Replicas(s.Throwaway)) || held {
		return held, err
	}
	if imageErr != nil {
		err = r.FetchImage(r.ctx, s)
	}
	if err == nil && captureErr != nil {
		err = r.FetchCapture(r.ctx, s)
	}
	return false, err
}

// spare reports whether enough other nodes have a snapshot that none of this one's sandboxes or copies use.
func (r *Replicator) spare(s catalog.Snapshot, used map[string]bool) bool {
	return s.Status == warren.SnapshotReady && s.Name != warren.DefaultSnapshot && !used[s.ID] &&
		r.storage().Surplus(r.self, s.ID, "", s.Holders, r.catalog.Replicas(s.Throwaway))
}

func (r *Replicator) usedSnapshots() map[string]bool {
	used := map[string]bool{}
	for _, sb := range r.catalog.SandboxesOn(r.self) {
		used[sb.SnapshotID] = true
	}
	for _, sb := range r.catalog.SandboxesWithReplicas() {
		if slices.ContainsFunc(sb.Replicas, func(c sandbox.Replica) bool { return slices.Contains(c.Holders, r.self) }) {
			used[sb.SnapshotID] = true
		}
	}
	return used
}

// giveUp takes back the node's claims, if each of the snapshots is still spare.
func (r *Replicator) giveUp(snapshots []catalog.Snapshot) bool {
	used := r.usedSnapshots()
	for _, s := range snapshots {
		_, err := r.catalog.UpdateSnapshot(r.ctx, s.ID, func(s *catalog.Snapshot) error {
			if !r.spare(*s, used) {
				return warren.ErrConflict
			}
			s.Holders = r.claimed(s.Holders, false)
			return nil
		})
		if err != nil {
			return false
		}
	}
	return true
}

// Cached lists the captures and images that the node has only because it once used them.
func (r *Replicator) Cached() (entries []lru.Entry) {
	if !r.catalog.Clustered() {
		return nil
	}
	used, byImage := r.usedSnapshots(), map[string][]catalog.Snapshot{}
	add := func(dir string, bytes int64, of []catalog.Snapshot, drop func() bool) {
		if info, err := os.Stat(dir); err == nil {
			entries = append(entries, lru.Entry{Bytes: bytes, Used: info.ModTime(), Drop: func() bool {
				dropped := r.giveUp(of) && drop()
				for _, s := range of {
					// The audit may have claimed it again just before it went.
					r.due(s.ID)
				}
				return dropped
			}})
		}
	}
	for _, s := range r.catalog.Snapshots() {
		byImage[s.Image] = append(byImage[s.Image], s)
		if dir := r.snapshotDir(s.ID); s.Capture != "" && r.spare(s, used) {
			add(dir, cowfs.Allocated(dir)-cowfs.Allocated(filepath.Join(dir, vmm.RootFile)), []catalog.Snapshot{s}, func() bool { return os.RemoveAll(dir) == nil })
		}
	}
	for id, all := range byImage {
		if dir, _, err := r.cfg.Images.Files(id); err == nil && !slices.ContainsFunc(all, func(s catalog.Snapshot) bool { return !r.spare(s, used) }) {
			add(dir, cowfs.Allocated(dir), all, func() bool { return r.cfg.Images.Drop(id) })
		}
	}
	return entries
}
