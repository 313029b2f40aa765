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
func (r *Replicator) hold(id string) (release func()) {
	count := func(by int) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.busy[id] += by; r.busy[id] == 0 {
			delete(r.busy, id)
		}
	}
	count(1)
	return func() {
		count(-1)
		r.due(id)
	}
}

// Keep is [reconcile.Replicas]'s.
func (r *Replicator) Keep(ctx context.Context, id string, c *capture.Capture, commit func() error) (err error) {
	defer r.hold(id)()
	if c.Digest != "" {
		err = r.cfg.Captures.HardLink(ctx, c, r.copyDir(id, c.Digest))
	} else if err = r.seal(ctx, id, c); err != nil {
		c.Remove()
	}
	if err != nil {
		return err
	}
	return commit()
}

func (r *Replicator) seal(ctx context.Context, id string, c *capture.Capture) error {
	if err := r.cfg.Captures.MergeDiffIfLarge(ctx, c, 1); err != nil {
		return err
	} else if err := r.cfg.Captures.Finalize(ctx, c, c.Dir+"-sealed"); err != nil {
		return err
	}
	return capture.Install(c.Dir, r.copyDir(id, c.Digest))
}

// Fetch is [reconcile.Replicas]'s.
func (r *Replicator) Fetch(ctx context.Context, sb sandbox.Record) (*capture.Capture, error) {
	if len(sb.Replicas) == 0 {
		return nil, errors.New("it has no copy")
	}
	first := sb.Replicas[0]
	dir := r.copyDir(sb.ID, first.Digest)
	c, err := r.cfg.Captures.Verify(ctx, dir, first.Digest, time.Time{})
	if err != nil && ctx.Err() == nil {
		s, _ := r.catalog.Snapshot(sb.SnapshotID)
		related := append(r.copiesOf(sb.ID), r.snapshotDir(s.ID))
		if sb.ForkedFrom != "" {
			related = append(related, r.copiesOf(sb.ForkedFrom)...)
		}
		if err = r.fetchCapture(ctx, replication.Item{Kind: sandboxItem, ID: sb.ID, Digest: first.Digest}, first.Holders, dir, s.Image, related); err == nil {
			c, err = r.cfg.Captures.Verify(ctx, dir, first.Digest, time.Time{})
		}
	}
	return c, err
}

func (r *Replicator) tendSandbox(id string) (held bool, err error) {
	sb, _ := r.catalog.Sandbox(id)
	defer func() { held = r.collect(id) || held }()
	if len(sb.Replicas) == 0 || sb.Deleting() {
		r.isTurn(id, nil, 0)
		return false, nil
	}
	wanted := r.catalog.ReplicasOf(sb)
	for _, c := range sb.Replicas {
		if err := r.audit(sb, c, wanted); err != nil {
			return true, err
		}
		held = held || slices.Contains(c.Holders, r.self)
	}
	if now, _ := r.catalog.Sandbox(id); now.Revision != sb.Revision || !r.isTurn(id, sb.Replicas[0].Holders, wanted) {
		return held, nil
	}
	// With the image too, this node is all that the sandbox needs.
	s, err := r.catalog.Snapshot(sb.SnapshotID)
	if _, missing := r.cfg.Images.Get(s.Image); err == nil && missing != nil {
		err = r.FetchImage(r.ctx, s)
	}
	if err == nil {
		_, err = r.Fetch(r.ctx, sb)
	}
	return held, err
}

// audit makes the node's claim on a copy true, and gives up one that is surplus.
func (r *Replicator) audit(sb sandbox.Record, c sandbox.Replica, wanted int) error {
	dir, claims := r.copyDir(sb.ID, c.Digest), slices.Contains(c.Holders, r.self)
	_, absent := os.Stat(dir)
	if absent != nil && !claims {
		return nil
	}
	_, damage := r.cfg.Captures.Verify(r.ctx, dir, c.Digest, scrubbedSince())
	_, err := r.catalog.ChangeSandbox(r.ctx, sb.ID, func(sb sandbox.Record) (sandbox.Event, error) {
		i := slices.IndexFunc(sb.Replicas, func(now sandbox.Replica) bool { return now.Digest == c.Digest })
		if i < 0 || r.ctx.Err() != nil {
			return nil, nil
		}
		holders := sb.Replicas[i].Holders
		holds := damage == nil && !r.storage().Surplus(r.self, sb.ID, sb.Node, r.claimed(slices.Clone(holders), true), wanted)
		if holds == slices.Contains(holders, r.self) {
			return nil, nil
		}
		if damage != nil {
			r.cfg.Log.Warn("this node's copy of a sandbox "+damage.Error(), "sandbox", sb.ID)
		}
		holders = r.claimed(holders, holds)
		refetch := damage != nil && absent == nil && len(r.others(holders)) > 0
		return sandbox.HoldersChanged{Digest: c.Digest, Node: r.self, Holders: holders, Refetch: refetch}, nil
	})
	return err
}

// collect removes the copies of a sandbox that are not wanted here, and reports whether any is left.
func (r *Replicator) collect(id string) (left bool) {
	r.mu.Lock()
	sb, gone := r.catalog.Sandbox(id)
	dirs, doomed := r.copiesOf(id), []string{}
	isCurrent := func(dir string) bool {
		return slices.ContainsFunc(sb.Replicas, func(c sandbox.Replica) bool {
			return r.copyDir(id, c.Digest) == dir && (slices.Contains(c.Holders, r.self) || sb.Node == r.self)
		})
	}
	superseded := slices.ContainsFunc(dirs, isCurrent)
	for _, dir := range dirs {
		if r.unwanted[dir].IsZero() {
			r.unwanted[dir] = time.Now()
		}
		named := slices.ContainsFunc(sb.Replicas, func(c sandbox.Replica) bool { return r.copyDir(id, c.Digest) == dir })
		switch {
		case r.busy[id] > 0 || isCurrent(dir) && !sb.Deleting():
			delete(r.unwanted, dir)
		case gone != nil, sb.Deleting(), !named && (superseded || sb.Node == r.self), time.Since(r.unwanted[dir]) > basisLife:
			delete(r.unwanted, dir)
			// Under this name nothing can take it for a copy while it goes.
			if aside := dir + ".gone"; os.Rename(dir, aside) == nil {
				doomed = append(doomed, aside)
			}
		}
	}
	r.mu.Unlock()
	for _, dir := range doomed {
		_ = os.RemoveAll(dir)
	}
	if gone != nil {
		_ = os.Remove(filepath.Join(r.cfg.Dir, id))
	}
	return len(dirs) > len(doomed)
}

// quarantine keeps the copies that may be newer than the catalog, and all that is left of their sandboxes.
func (r *Replicator) quarantine() error {
	for _, dir := range r.copiesOf("*") {
		id := filepath.Base(filepath.Dir(dir))
		sb, _ := r.catalog.Sandbox(id)
		if slices.ContainsFunc(sb.Replicas, func(c sandbox.Replica) bool { return r.copyDir(id, c.Digest) == dir }) {
			continue
		}
		aside := filepath.Join(r.cfg.QuarantineDir, fmt.Sprintf("%s-copy-%.12s", id, filepath.Base(dir)))
		if err := capture.Install(dir, aside); err != nil {
			return err
		}
		r.cfg.Log.Warn("the catalog doesn't know this copy of a sandbox, so it was set aside; remove it if it isn't wanted", "dir", aside)
	}
	return nil
}
