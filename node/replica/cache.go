package replica

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

// Cached lists the captures and images that the node has only because it once used them.
func (s *Store) Cached() (entries []lru.Entry) {
	if !s.catalog.Clustered() {
		return nil
	}
	add := func(dir string, bytes int64, of []catalog.Snapshot, remove func() bool) {
		if info, err := os.Stat(dir); err == nil {
			entries = append(entries, lru.Entry{Bytes: bytes, Used: info.ModTime(), Drop: func() bool { return s.evict(of, remove) }})
		}
	}
	used := s.usedSnapshots()
	needed := func(snap catalog.Snapshot) bool { return !s.isSpare(snap, used) }
	byImage := map[string][]catalog.Snapshot{}
	for _, snap := range s.catalog.Snapshots() {
		byImage[snap.Image] = append(byImage[snap.Image], snap)
		if snap.Capture == "" || needed(snap) {
			continue
		}
		dir := s.snapshotDir(snap.ID)
		bytes := cowfs.Allocated(dir) - cowfs.Allocated(filepath.Join(dir, vmm.RootFile))
		add(dir, bytes, []catalog.Snapshot{snap}, func() bool { return os.RemoveAll(dir) == nil })
	}
	for id, all := range byImage {
		if slices.ContainsFunc(all, needed) {
			continue
		}
		if image, err := s.cfg.Images.Get(id); err == nil {
			add(filepath.Dir(image.RootDisk), s.cfg.Images.Weigh(image), all, func() bool { return s.cfg.Images.Drop(id) })
		}
	}
	return entries
}

// isSpare reports whether enough other nodes have a snapshot that none of this one's sandboxes or copies use.
func (s *Store) isSpare(snap catalog.Snapshot, used map[string]bool) bool {
	if snap.Status != warren.SnapshotReady || snap.Name == warren.DefaultSnapshot || used[snap.ID] {
		return false
	}
	return s.snapshots.storage().Surplus(s.self, snap.ID, "", snap.Holders, s.catalog.Replicas(snap.Throwaway))
}

func (s *Store) usedSnapshots() map[string]bool {
	used := map[string]bool{}
	for _, sb := range s.catalog.SandboxesOn(s.self) {
		used[sb.SnapshotID] = true
	}
	for _, sb := range s.catalog.SandboxesWithReplicas() {
		if slices.ContainsFunc(sb.Replicas, func(c sandbox.Replica) bool { return slices.Contains(c.Holders, s.self) }) {
			used[sb.SnapshotID] = true
		}
	}
	return used
}

// evict takes back the node's claims on snapshots, if each is still spare, and only then removes their files.
func (s *Store) evict(snapshots []catalog.Snapshot, remove func() bool) (removed bool) {
	for _, snap := range snapshots {
		// An audit may claim it again just before it goes.
		defer s.snapshots.Enqueue(snap.ID)
	}
	used := s.usedSnapshots()
	for _, snap := range snapshots {
		_, err := s.catalog.UpdateSnapshot(s.ctx, snap.ID, func(snap *catalog.Snapshot) error {
			if !s.isSpare(*snap, used) {
				return warren.ErrConflict
			}
			snap.Holders = s.snapshots.withClaim(snap.Holders, false)
			return nil
		})
		if err != nil {
			return false
		}
	}
	return remove()
}
