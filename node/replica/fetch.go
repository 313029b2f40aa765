package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	mrand "math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/replication"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/sandbox"
)

// The kinds of item that nodes send each other.
const (
	imageItem    = "image"
	snapshotItem = "snapshot"
	sandboxItem  = "sandbox"
)

const (
	// recentBases is how many unrelated captures a fetch looks in for chunks.
	recentBases = 6
	// abandonedAfter is how long an unfinished fetch is kept.
	abandonedAfter = time.Hour
)

func (r *Replicator) snapshotDir(id string) string { return filepath.Join(r.cfg.SnapshotsDir, id) }

func (r *Replicator) copyDir(id, digest string) string {
	return filepath.Join(r.cfg.Dir, id, strings.TrimPrefix(digest, "sha256:"))
}

// offer is [replication.Config.Offer].
func (r *Replicator) offer(ctx context.Context, item replication.Item) (dir string, names []string, err error) {
	switch dir = r.copyDir(item.ID, item.Digest); {
	case !filepath.IsLocal(item.ID) || !filepath.IsLocal("_"+item.Digest):
		return "", nil, warren.Invalidf("item", "that names nothing")
	case item.Kind == imageItem:
		return r.cfg.Images.Files(item.ID)
	case item.Kind == snapshotItem:
		dir = r.snapshotDir(item.ID)
	}
	c, err := r.cfg.Captures.Verify(ctx, dir, item.Digest, time.Time{})
	if err != nil {
		r.due(item.ID)
		return "", nil, fmt.Errorf("its copy %w", err)
	}
	return dir, c.Names(), nil
}

// fetch gets an item of a snapshot or a sandbox from the first holder that has it whole, and has install check and take
// it. It goes on if its caller gives up, so that a later request can succeed.
func (r *Replicator) fetch(ctx context.Context, of string, item replication.Item, holders []string, basis func(string) replication.Basis, install func(ctx context.Context, dir string) error) error {
	key := incomingName(item.Kind, item.ID, item.Digest)
	dir, done := filepath.Join(r.cfg.IncomingDir, key), make(chan error, 1)
	holders = r.others(holders)
	mrand.Shuffle(len(holders), reflect.Swapper(holders))
	slices.SortStableFunc(holders, func(a, b string) int {
		return cmp.Compare(rank(r.cfg.Cluster.Answers(b)), rank(r.cfg.Cluster.Answers(a)))
	})
	work := func(ctx context.Context, _ func(string)) (none struct{}, err error) {
		err = errors.New("no node that is present has a copy")
		for _, node := range holders {
			if err := cmp.Or(os.MkdirAll(dir, 0o700), os.Chtimes(dir, time.Time{}, time.Now())); err != nil {
				return none, err
			}
			if err = r.transport.Fetch(ctx, node, item, dir, basis); errors.Is(err, warren.ErrNoCapacity) {
				return none, errors.Join(err, os.RemoveAll(dir))
			} else if err != nil {
				continue
			}
			if err = install(ctx, dir); ctx.Err() == nil {
				_ = os.RemoveAll(dir)
			}
			if err == nil {
				r.cfg.Grew()
				r.due(of)
				return none, nil
			}
		}
		return none, warren.Errorf(warren.ErrUnavailable, "%s", err.Error())
	}
	go func() {
		_, err := r.fetches.Do(r.ctx, key, nil, work)
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func incomingName(kind, id, digest string) string {
	return fmt.Sprintf("%s-%s-%.23s", kind, id, strings.TrimPrefix(digest, "sha256:"))
}

func rank(first bool) int {
	if first {
		return 1
	}
	return 0
}

// fetchCapture puts a capture in its place. related has the directories of those that are likely to be like it.
func (r *Replicator) fetchCapture(ctx context.Context, item replication.Item, holders []string, place, image string, related []string) error {
	bases := append(related, r.recentCaptures()...)
	return r.fetch(ctx, item.ID, item, holders, func(name string) replication.Basis {
		// A disk is never shared, since a sandbox can boot on the one in its copy.
		b := replication.Basis{Link: name != vmm.DiskFile}
		if found, err := r.cfg.Images.Get(image); err == nil && name == vmm.RootFile {
			b.Paths = []string{found.RootDisk}
		} else if r.cfg.Boot[name] != "" {
			b.Paths = []string{r.cfg.Boot[name]}
		}
		for _, dir := range bases {
			b.Paths = append(b.Paths, filepath.Join(dir, name))
		}
		return b
	}, func(ctx context.Context, dir string) error {
		c, err := r.cfg.Captures.Verify(ctx, dir, item.Digest, time.Time{})
		if err != nil {
			return fmt.Errorf("what arrived %w", err)
		} else if err := r.cfg.Captures.SetPermissions(c); err != nil {
			return err
		}
		return capture.Install(dir, place)
	})
}

// copiesOf returns the directories of a sandbox's copies on this node.
func (r *Replicator) copiesOf(id string) []string {
	dirs, _ := filepath.Glob(filepath.Join(r.cfg.Dir, id, "*"))
	return dirs
}

func (r *Replicator) recentCaptures() []string {
	dirs, _ := filepath.Glob(filepath.Join(r.cfg.SnapshotsDir, "*"))
	dirs = append(dirs, r.copiesOf("*")...)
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
func (r *Replicator) sweepIncoming() {
	entries, _ := os.ReadDir(r.cfg.IncomingDir)
	for _, entry := range entries {
		kind, rest, _ := strings.Cut(entry.Name(), "-")
		id := rest[:max(strings.LastIndex(rest, "-"), 0)]
		sb, _ := r.catalog.Sandbox(id)
		wanted := slices.ContainsFunc(sb.Replicas, func(c sandbox.Replica) bool { return incomingName(sandboxItem, id, c.Digest) == entry.Name() })
		_, noSnapshot := r.catalog.Snapshot(id)
		dir, touched := filepath.Join(r.cfg.IncomingDir, entry.Name()), false
		_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
			touched = touched || err == nil && time.Since(info.ModTime()) < abandonedAfter
			return nil
		})
		if !touched || kind != imageItem && !wanted && noSnapshot != nil {
			_ = os.RemoveAll(dir)
		}
	}
}
