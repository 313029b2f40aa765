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

// basisLife is how long a copy that its sandbox has outrun is kept, since the next is mostly the same.
const basisLife = 10 * time.Minute

// hold keeps a sandbox's copies from collection until release.
func (k *Keeper) hold(id string) (release func()) {
	count := func(by int) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.busy[id] += by; k.busy[id] == 0 {
			delete(k.busy, id)
		}
	}
	count(1)
	return func() {
		count(-1)
		k.due(id)
	}
}

// Keep is [reconcile.Replicas]'s.
func (k *Keeper) Keep(ctx context.Context, id string, c *capture.Capture, commit func() error) (err error) {
	defer k.hold(id)()
	if c.Digest != "" {
		err = k.cfg.Captures.HardLink(ctx, c, k.copyDir(id, c.Digest))
	} else if err = k.seal(ctx, id, c); err != nil {
		c.Remove()
	}
	if err != nil {
		return err
	}
	return commit()
}

func (k *Keeper) seal(ctx context.Context, id string, c *capture.Capture) error {
	if err := k.cfg.Captures.MergeDiffIfLarge(ctx, c, 1); err != nil {
		return err
	} else if err := k.cfg.Captures.Finalize(ctx, c, c.Dir+"-sealed"); err != nil {
		return err
	}
	return capture.Install(c.Dir, k.copyDir(id, c.Digest))
}

// Fetch is [reconcile.Replicas]'s.
func (k *Keeper) Fetch(ctx context.Context, sb sandbox.Record) (*capture.Capture, error) {
	if len(sb.Replicas) == 0 {
		return nil, errors.New("it has no copy")
	}
	first := sb.Replicas[0]
	dir := k.copyDir(sb.ID, first.Digest)
	c, err := k.cfg.Captures.Verify(ctx, dir, first.Digest, time.Time{})
	if err != nil && ctx.Err() == nil {
		s, _ := k.catalog.Snapshot(sb.SnapshotID)
		related := append(k.copiesOf(sb.ID), k.snapshotDir(s.ID))
		if sb.ForkedFrom != "" {
			related = append(related, k.copiesOf(sb.ForkedFrom)...)
		}
		if err = k.fetchCapture(ctx, replication.Item{Kind: sandboxItem, ID: sb.ID, Digest: first.Digest}, first.Holders, dir, s.Image, related); err == nil {
			c, err = k.cfg.Captures.Verify(ctx, dir, first.Digest, time.Time{})
		}
	}
	return c, err
}

func (k *Keeper) tendSandbox(id string) (held bool, err error) {
	sb, _ := k.catalog.Sandbox(id)
	defer func() { held = k.collect(id) || held }()
	if len(sb.Replicas) == 0 || sb.Deleting() {
		k.isTurn(id, nil, 0)
		return false, nil
	}
	wanted := k.catalog.ReplicasOf(sb)
	for _, c := range sb.Replicas {
		if err := k.audit(sb, c, wanted); err != nil {
			return true, err
		}
		held = held || slices.Contains(c.Holders, k.self)
	}
	if now, _ := k.catalog.Sandbox(id); now.Revision != sb.Revision || !k.isTurn(id, sb.Replicas[0].Holders, wanted) {
		return held, nil
	}
	// With the image too, this node is all that the sandbox needs.
	s, err := k.catalog.Snapshot(sb.SnapshotID)
	if _, missing := k.cfg.Images.Get(s.Image); err == nil && missing != nil {
		err = k.FetchImage(k.ctx, s)
	}
	if err == nil {
		_, err = k.Fetch(k.ctx, sb)
	}
	return held, err
}

// audit makes the node's claim on a copy true, and gives up one that is surplus.
func (k *Keeper) audit(sb sandbox.Record, c sandbox.Replica, wanted int) error {
	dir, claims := k.copyDir(sb.ID, c.Digest), slices.Contains(c.Holders, k.self)
	_, absent := os.Stat(dir)
	if absent != nil && !claims {
		return nil
	}
	_, damage := k.cfg.Captures.Verify(k.ctx, dir, c.Digest, scrubbedSince())
	_, err := k.catalog.ChangeSandbox(k.ctx, sb.ID, func(sb sandbox.Record) (sandbox.Event, error) {
		i := slices.IndexFunc(sb.Replicas, func(now sandbox.Replica) bool { return now.Digest == c.Digest })
		if i < 0 || k.ctx.Err() != nil {
			return nil, nil
		}
		holders := sb.Replicas[i].Holders
		holds := damage == nil && !k.keepers().Surplus(k.self, sb.ID, sb.Node, k.claimed(slices.Clone(holders), true), wanted)
		if holds == slices.Contains(holders, k.self) {
			return nil, nil
		}
		if damage != nil {
			k.cfg.Log.Warn("this node's copy of a sandbox "+damage.Error(), "sandbox", sb.ID)
		}
		holders = k.claimed(holders, holds)
		refetch := damage != nil && absent == nil && len(k.others(holders)) > 0
		return sandbox.HoldersChanged{Digest: c.Digest, Node: k.self, Holders: holders, Refetch: refetch}, nil
	})
	return err
}

// collect removes the copies of a sandbox that are not wanted here, and reports whether any is left.
func (k *Keeper) collect(id string) (left bool) {
	k.mu.Lock()
	sb, gone := k.catalog.Sandbox(id)
	dirs, doomed := k.copiesOf(id), []string{}
	isCurrent := func(dir string) bool {
		return slices.ContainsFunc(sb.Replicas, func(c sandbox.Replica) bool {
			return k.copyDir(id, c.Digest) == dir && (slices.Contains(c.Holders, k.self) || sb.Node == k.self)
		})
	}
	superseded := slices.ContainsFunc(dirs, isCurrent)
	for _, dir := range dirs {
		if k.unwanted[dir].IsZero() {
			k.unwanted[dir] = time.Now()
		}
		named := slices.ContainsFunc(sb.Replicas, func(c sandbox.Replica) bool { return k.copyDir(id, c.Digest) == dir })
		switch {
		case k.busy[id] > 0 || isCurrent(dir) && !sb.Deleting():
			delete(k.unwanted, dir)
		case gone != nil, sb.Deleting(), !named && (superseded || sb.Node == k.self), time.Since(k.unwanted[dir]) > basisLife:
			delete(k.unwanted, dir)
			// Under this name nothing can take it for a copy while it goes.
			if aside := dir + ".gone"; os.Rename(dir, aside) == nil {
				doomed = append(doomed, aside)
			}
		}
	}
	k.mu.Unlock()
	for _, dir := range doomed {
		_ = os.RemoveAll(dir)
	}
	if gone != nil {
		_ = os.Remove(filepath.Join(k.cfg.Dir, id))
	}
	return len(dirs) > len(doomed)
}

// setAside keeps the copies that may be newer than the catalog, and all that is left of their sandboxes.
func (k *Keeper) setAside() error {
	for _, dir := range k.copiesOf("*") {
		id := filepath.Base(filepath.Dir(dir))
		sb, _ := k.catalog.Sandbox(id)
		if slices.ContainsFunc(sb.Replicas, func(c sandbox.Replica) bool { return k.copyDir(id, c.Digest) == dir }) {
			continue
		}
		aside := filepath.Join(k.cfg.AsideDir, fmt.Sprintf("%s-copy-%.12s", id, filepath.Base(dir)))
		if err := capture.Install(dir, aside); err != nil {
			return err
		}
		k.cfg.Log.Warn("the catalog doesn't know this copy of a sandbox, so it was set aside; remove it if it isn't wanted", "dir", aside)
	}
	return nil
}
