package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/capture"
)

// afterCopyFault is how long a sandbox waits when a copy of it has failed.
const afterCopyFault = 30 * time.Second

// Copies holds the captures of sandboxes that nodes send each other.
type Copies interface {
	// Keep takes a sealed capture, or seals a staged one, and calls commit while it is safe from collection.
	Keep(ctx context.Context, id string, c *capture.Capture, commit func() error) error
	// Fetch returns the first of a sandbox's copies, from another node if this one lacks it.
	Fetch(context.Context, catalog.Sandbox) (*capture.Capture, error)
}

// untilCopy says how soon a sandbox that has settled needs a copy: at rest a whole one, and otherwise a checkpoint.
func (b *box) untilCopy(sb catalog.Sandbox) time.Duration {
	cfg, wait := b.m.cfg, time.Until(b.copyAfter)
	switch {
	case b.machine == nil && (sb.Whole() || sb.Empty()), b.machine != nil && sb.FailoverCheckpointSeconds == 0, !cfg.Catalog.Clustered():
		return untilWoken
	case b.machine == nil:
		return wait
	case !cfg.Leased():
		return untilWoken
	case len(sb.Copies) == 0:
		return wait
	}
	// A new checkpoint would replace one that is still on its way, and then none might ever arrive.
	if safe, _ := cfg.Catalog.Checkpoint(sb); safe.Digest != sb.Copies[0].Digest && slices.Contains(sb.Copies[0].Holders, sb.Node) {
		return untilWoken
	}
	return max(wait, time.Until(sb.Copies[0].TakenAt.Add(time.Duration(sb.FailoverCheckpointSeconds)*time.Second)))
}

// makeCopy leaves the sandbox as it is, whatever fails.
func (b *box) makeCopy(sb catalog.Sandbox) error {
	ctx, cancel := b.while(unmoved(sb))
	defer cancel()
	made := catalog.Copy{TakenAt: time.Now().UTC(), Whole: b.machine == nil, Holders: []string{sb.Node}}
	c, err := b.captureCopy(ctx, sb)
	if err == nil {
		if made.Needs = c.Needs(); made.Whole && sb.StoppedAt != nil {
			made.TakenAt = *sb.StoppedAt
		}
		err = b.m.cfg.Copies.Keep(ctx, b.id, c, func() error {
			made.Digest = c.Digest
			return b.commit(sb, func(sb *catalog.Sandbox) { b.record(sb, made) })
		})
	}
	if err != nil && ctx.Err() == nil {
		err = b.m.cfg.Capacity.Explain(err)
		if b.copyAfter = time.Now().Add(afterCopyFault); errors.Is(err, catalog.ErrNoQuorum) {
			b.copyAfter = time.Now().Add(afterFault)
		}
		b.note("no copy of the sandbox could be made: %v", err)
	} else {
		err = nil
	}
	b.locked(func() { b.uncopied = err })
	return nil
}

func (b *box) captureCopy(ctx context.Context, sb catalog.Sandbox) (*capture.Capture, error) {
	store := b.m.cfg.Captures
	switch {
	case b.machine != nil:
		b.lookForWork()
		c, err := b.take(ctx, sb, capture.WithMemory)
		b.thaw()
		b.discountCheckpoint()
		return c, err
	case sb.Saved != "":
		return store.Verify(ctx, b.saved(), sb.Saved, time.Time{})
	}
	root, err := b.root(ctx, sb)
	if err != nil {
		return nil, err
	}
	return store.OverDisk(ctx, root, b.disk())
}

// record keeps the last checkpoint that another node has, until one has the new copy.
func (b *box) record(sb *catalog.Sandbox, made catalog.Copy) {
	last, safe := b.m.cfg.Catalog.Checkpoint(*sb)
	switch {
	case sb.FailoverCheckpointSeconds > 0 && safe && last.Digest != made.Digest:
		sb.Copies = []catalog.Copy{made, last}
	case sb.FailoverCheckpointSeconds > 0 || made.Whole:
		sb.Copies = []catalog.Copy{made}
	}
}

// unshareDisk keeps a boot from writing to a checkpoint, which can have the very same file.
func (b *box) unshareDisk(ctx context.Context, sb catalog.Sandbox) error {
	var st unix.Stat_t
	if len(sb.Copies) == 0 || unix.Stat(b.disk(), &st) != nil || st.Nlink == 1 {
		return nil
	}
	staged := b.disk() + ".new"
	if err := cmp.Or(os.RemoveAll(staged), b.m.cfg.Captures.Clone(ctx, b.disk(), staged)); err != nil {
		return err
	} else if err := durable.Sync(staged); err != nil {
		return err
	}
	return durable.Rename(staged, b.disk())
}

// arrive makes the files of a sandbox that has been handed to this node.
func (b *box) arrive(sb catalog.Sandbox) error {
	ctx, cancel := b.while(func(now catalog.Sandbox) bool {
		return now.Arriving && b.m.owns(now) && now.Status != warren.SandboxDeleting
	})
	defer cancel()
	switch err := b.unpack(ctx, sb); {
	case ctx.Err() != nil:
		return nil
	case err != nil && sb.Status == warren.SandboxProvisioning:
		return b.fail(sb, err)
	case err != nil:
		return err
	}
	b.note("arrived on node %s", sb.Node)
	err := b.commit(sb, func(sb *catalog.Sandbox) { sb.Arriving = false })
	if err == nil && sb.Suspended() {
		b.wakeIfSuspended()
	}
	return err
}

// unpack replaces the sandbox's files with those of its whole copy.
func (b *box) unpack(ctx context.Context, sb catalog.Sandbox) error {
	c, err := b.m.cfg.Copies.Fetch(ctx, sb)
	if err != nil {
		return fmt.Errorf("get the sandbox's files: %w", err)
	}
	if err := cmp.Or(os.MkdirAll(b.dir, 0o700), os.RemoveAll(b.disk()), os.RemoveAll(b.saved()), cowfs.Link(ctx, c.Disk(), b.disk())); err != nil {
		return err
	}
	if sb.Saved != "" {
		err = b.m.cfg.Captures.HardLink(ctx, c, b.saved())
	}
	return cmp.Or(err, durable.Sync(b.dir), durable.Sync(b.m.cfg.Dir))
}

// hasLostItsDisk reports whether a sandbox needs its checkpoint though its node was never lost, as when a fresh one took that name.
func (b *box) hasLostItsDisk(sb catalog.Sandbox) bool {
	_, safe := b.m.cfg.Catalog.Checkpoint(sb)
	if !safe || sb.Whole() || sb.FailoverCheckpointSeconds == 0 {
		return false
	}
	_, err := os.Stat(b.disk())
	return errors.Is(err, fs.ErrNotExist)
}
