package replica

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/warren-sandbox/warren/cluster/replication"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/sandbox"
)

// basisLife is how long a stale copy of a sandbox is kept, since the next is mostly the same.
const basisLife = 10 * time.Minute

// Keep stores a capture as a replica of a sandbox, and has commit record it. A capture
// that has its digest already is linked, and stays its caller's. Any other is taken.
func (s *Store) Keep(ctx context.Context, id string, c *capture.Capture, commit func() error) error {
	release := s.hold(id)
	defer release()
	if c.Digest != "" {
		if err := s.cfg.Captures.HardLink(ctx, c, s.copyDir(id, c.Digest)); err != nil {
			return err
		}
		return commit()
	}
	if err := s.finalize(ctx, id, c); err != nil {
		c.Remove()
		return err
	}
	return commit()
}

// hold keeps a sandbox's copies from collection until release.
func (s *Store) hold(id string) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy[id]++
	return func() {
		s.mu.Lock()
		s.busy[id]--
		if s.busy[id] == 0 {
			delete(s.busy, id)
		}
		s.mu.Unlock()
		s.sandboxes.Enqueue(id)
	}
}

func (s *Store) finalize(ctx context.Context, id string, c *capture.Capture) error {
	if err := s.cfg.Captures.MergeDiffIfLarge(ctx, c, 1); err != nil {
		return err
	}
	if err := s.cfg.Captures.Finalize(ctx, c, c.Dir+"-sealed"); err != nil {
		return err
	}
	return capture.Install(c.Dir, s.copyDir(id, c.Digest))
}

// Fetch returns a sandbox's newest replica, verified. It gets that from another node if this one has no good copy.
func (s *Store) Fetch(ctx context.Context, sb sandbox.Record) (*capture.Capture, error) {
	if len(sb.Replicas) == 0 {
		return nil, errors.New("it has no copy")
	}
	newest := sb.Replicas[0]
	dir := s.copyDir(sb.ID, newest.Digest)
	c, err := s.cfg.Captures.Verify(ctx, dir, newest.Digest, time.Time{})
	if err == nil || ctx.Err() != nil {
		return c, err
	}
	source, _ := s.catalog.Snapshot(sb.SnapshotID)
	related := append(s.copiesOf(sb.ID), s.snapshotDir(source.ID))
	if sb.ForkedFrom != "" {
		related = append(related, s.copiesOf(sb.ForkedFrom)...)
	}
	item := replication.Item{Kind: sandboxFiles, ID: sb.ID, Digest: newest.Digest}
	if err := s.fetchCapture(ctx, item, newest.Holders, dir, source.Image, related); err != nil {
		return nil, err
	}
	return s.cfg.Captures.Verify(ctx, dir, newest.Digest, time.Time{})
}

// replicaIn returns the replica of a sandbox that a directory is a copy of, if the record names it.
func (s *Store) replicaIn(sb sandbox.Record, dir string) (_ sandbox.Replica, named bool) {
	for _, replica := range sb.Replicas {
		if s.copyDir(sb.ID, replica.Digest) == dir {
			return replica, true
		}
	}
	return sandbox.Replica{}, false
}

// quarantine saves from collection the copies that may be newer than the catalog, and all that is left of their sandboxes.
func (s *Store) quarantine() error {
	for _, dir := range s.copiesOf("*") {
		id := filepath.Base(filepath.Dir(dir))
		sb, _ := s.catalog.Sandbox(id)
		if _, named := s.replicaIn(sb, dir); named {
			continue
		}
		to := filepath.Join(s.cfg.QuarantineDir, fmt.Sprintf("%s-copy-%.12s", id, filepath.Base(dir)))
		if err := capture.Install(dir, to); err != nil {
			return err
		}
		s.cfg.Log.Warn("the catalog doesn't know this copy of a sandbox, so it was set aside; remove it if it isn't wanted", "dir", to)
	}
	return nil
}

// sandboxKind is the [Kind] of sandboxes, whose items are their replicas.
type sandboxKind struct{ *Store }

func (k sandboxKind) Recorded() (ids []string) {
	for _, sb := range k.catalog.SandboxesWithReplicas() {
		ids = append(ids, sb.ID)
	}
	return ids
}

func (k sandboxKind) Local() (ids []string) {
	entries, _ := os.ReadDir(k.cfg.Dir)
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}

func (k sandboxKind) Items(id string) (items []Item) {
	sb, _ := k.catalog.Sandbox(id)
	if sb.Deleting() || k.neverClustered() {
		return nil
	}
	for _, replica := range sb.Replicas {
		items = append(items, &sandboxItem{store: k.Store, sandbox: sb, replica: replica})
	}
	return items
}

func (k sandboxKind) Collect(id string) (left bool) {
	if k.neverClustered() {
		return false
	}
	k.mu.Lock()
	sb, _ := k.catalog.Sandbox(id)
	dirs := k.copiesOf(id)
	var removed []string
	for _, dir := range k.garbage(id, sb, dirs) {
		// Under this name nothing can take it for a copy while it goes.
		if err := os.Rename(dir, dir+".gone"); err == nil {
			removed = append(removed, dir+".gone")
		}
	}
	k.mu.Unlock()
	for _, dir := range removed {
		_ = os.RemoveAll(dir)
	}
	if !sb.Exists() {
		_ = os.Remove(filepath.Join(k.cfg.Dir, id))
	}
	return len(dirs) > len(removed)
}

// garbage returns those of a sandbox's copies that are to go now. The caller holds the store's lock.
func (k sandboxKind) garbage(id string, sb sandbox.Record, dirs []string) (garbage []string) {
	owns := sb.Node == k.self
	isWanted := func(dir string) bool {
		replica, named := k.replicaIn(sb, dir)
		return named && (owns || slices.Contains(replica.Holders, k.self))
	}
	hasBetterBasis := owns || slices.ContainsFunc(dirs, isWanted)
	for _, dir := range dirs {
		if k.unwantedSince[dir].IsZero() {
			k.unwantedSince[dir] = time.Now()
		}
		_, named := k.replicaIn(sb, dir)
		switch {
		case k.busy[id] > 0, isWanted(dir) && !isGoing(sb):
			delete(k.unwantedSince, dir)
		case !sb.Exists(), isGoing(sb), !named && hasBetterBasis, time.Since(k.unwantedSince[dir]) > basisLife:
			delete(k.unwantedSince, dir)
			garbage = append(garbage, dir)
		}
	}
	return garbage
}

// isGoing reports whether a sandbox is being deleted, and has no volumes to save from a replica first.
func isGoing(sb sandbox.Record) bool { return sb.Deleting() && !sb.Contents.UnsavedVolumes }

// sandboxItem is one replica of a sandbox.
type sandboxItem struct {
	store   *Store
	sandbox sandbox.Record
	replica sandbox.Replica
	// stored says that Verify found files, and damage is what was wrong with them.
	stored bool
	damage error
}

func (i *sandboxItem) Placement() Placement {
	return Placement{ID: i.sandbox.ID, Owner: i.sandbox.Node, Holders: i.replica.Holders, Wanted: i.store.catalog.ReplicasOf(i.sandbox)}
}

func (i *sandboxItem) Verify(ctx context.Context) (good bool, err error) {
	dir := i.store.copyDir(i.sandbox.ID, i.replica.Digest)
	i.stored = exists(dir)
	if !i.concernsNode() {
		return false, nil
	}
	_, i.damage = i.store.cfg.Captures.Verify(ctx, dir, i.replica.Digest, scrubbedSince())
	return i.damage == nil, nil
}

func (i *sandboxItem) concernsNode() bool {
	return i.stored || slices.Contains(i.replica.Holders, i.store.self)
}

func (i *sandboxItem) UpdateHolders(ctx context.Context, edit func(Placement) []string) error {
	if !i.concernsNode() {
		return nil
	}
	s, digest := i.store, i.replica.Digest
	_, err := s.catalog.ChangeSandbox(ctx, i.sandbox.ID, func(sb sandbox.Record) (sandbox.Event, error) {
		replica, named := s.replicaIn(sb, s.copyDir(sb.ID, digest))
		if !named {
			return nil, nil
		}
		now := sandboxItem{store: s, sandbox: sb, replica: replica}
		holders := edit(now.Placement())
		if slices.Equal(holders, replica.Holders) {
			return nil, nil
		}
		if i.damage != nil {
			s.cfg.Log.Warn("this node's copy of a sandbox "+i.damage.Error(), "sandbox", sb.ID)
		}
		refetch := i.damage != nil && i.stored && len(s.others(holders)) > 0
		return sandbox.HoldersChanged{Digest: digest, Node: s.self, Holders: holders, Refetch: refetch}, nil
	})
	return err
}

func (i *sandboxItem) Fetch(ctx context.Context) error {
	s := i.store
	if now, _ := s.catalog.Sandbox(i.sandbox.ID); now.Revision != i.sandbox.Revision {
		// The change has queued another pass.
		return nil
	}
	// With the image too, this node is all that the sandbox needs.
	source, err := s.catalog.Snapshot(i.sandbox.SnapshotID)
	if err != nil {
		return err
	}
	if _, missing := s.cfg.Images.Get(source.Image); missing != nil {
		if err := s.FetchImage(ctx, source); err != nil {
			return err
		}
	}
	_, err = s.Fetch(ctx, i.sandbox)
	return err
}
