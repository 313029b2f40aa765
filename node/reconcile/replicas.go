package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/sandbox"
)

// afterReplicaFault is how long a sandbox waits when a replica of it has failed.
const afterReplicaFault = 30 * time.Second

// Replicas holds the captures of sandboxes that nodes send each other.
type Replicas interface {
	// Keep takes a capture, finalizes it if need be, and calls commit while it is safe from collection.
	Keep(ctx context.Context, id string, c *capture.Capture, commit func() error) error
	// Fetch returns the newest of a sandbox's replicas, from another node if this one lacks it.
	Fetch(context.Context, sandbox.Record) (*capture.Capture, error)
}

// untilReplica says how soon a sandbox needs a replica: at rest an up-to-date one, and with failover a checkpoint.
func (w *worker) untilReplica(sb sandbox.Record) time.Duration {
	backoff := time.Until(w.replicateAfter)
	switch {
	case !w.cfg.Catalog.Clustered():
		return untilWoken
	case w.machine == nil && (sb.InSync() || sb.Empty()):
		return untilWoken
	case w.machine == nil:
		return backoff
	case !sb.HasFailover() || !w.cfg.Leased():
		return untilWoken
	case len(sb.Replicas) == 0:
		return backoff
	}
	newest := sb.Replicas[0]
	checkpoint, _ := w.cfg.Catalog.Checkpoint(sb)
	if checkpoint.Digest != newest.Digest && slices.Contains(newest.Holders, sb.Node) {
		// A new one would replace one that is still on its way, and then none might ever arrive.
		return untilWoken
	}
	interval := time.Duration(sb.FailoverCheckpointSeconds) * time.Second
	return max(backoff, time.Until(newest.TakenAt.Add(interval)))
}

// makeReplica leaves the sandbox as it is, whatever fails.
func (w *worker) makeReplica(sb sandbox.Record) {
	ctx, cancel := w.untilOvertaken(sb)
	defer cancel()
	err := w.replicate(ctx, sb)
	if err == nil || ctx.Err() != nil {
		w.locked(func() { w.replicaFailure = nil })
		return
	}
	err = w.cfg.Capacity.Explain(err)
	backoff := afterReplicaFault
	if errors.Is(err, catalog.ErrNoQuorum) {
		backoff = afterFault
	}
	w.replicateAfter = time.Now().Add(backoff)
	w.note("no copy of the sandbox could be made: %v", err)
	w.locked(func() { w.replicaFailure = err })
}

func (w *worker) replicate(ctx context.Context, sb sandbox.Record) error {
	made := sandbox.Replica{TakenAt: time.Now().UTC(), UpToDate: w.machine == nil, Holders: []string{sb.Node}}
	if made.UpToDate && sb.StoppedAt != nil {
		made.TakenAt = *sb.StoppedAt
	}
	c, err := w.captureForReplica(ctx, sb)
	if err != nil {
		return err
	}
	made.Needs = c.Needs()
	return w.cfg.Replicas.Keep(ctx, w.id, c, func() error {
		made.Digest = c.Digest
		return w.reportWithCheckpoint(sb, func(checkpoint sandbox.Replica, _ bool) sandbox.Event {
			return sandbox.Replicated{Replica: made, Checkpoint: checkpoint}
		})
	})
}

// reportWithCheckpoint is [worker.report] for an event that depends on the checkpoint at the moment of the commit.
func (w *worker) reportWithCheckpoint(seen sandbox.Record, event func(checkpoint sandbox.Replica, exists bool) sandbox.Event) error {
	_, err := w.cfg.Catalog.ChangeSandbox(catalog.WaitForOutcome(w.parent.ctx), w.id, func(now sandbox.Record) (sandbox.Event, error) {
		if now.Overtaken(seen.Lifecycle) {
			return nil, nil
		}
		return event(w.cfg.Catalog.Checkpoint(now)), nil
	})
	return err
}

func (w *worker) captureForReplica(ctx context.Context, sb sandbox.Record) (*capture.Capture, error) {
	switch {
	case w.machine != nil:
		w.lookForWork()
		c, err := w.captureMachine(ctx, sb, capture.WithMemory)
		w.thaw()
		w.discountCheckpoint()
		return c, err
	case sb.Paused():
		return w.cfg.Captures.Verify(ctx, w.saved(), sb.Contents.Memory, time.Time{})
	}
	root, err := w.root(ctx, sb)
	if err != nil {
		return nil, err
	}
	return w.cfg.Captures.OverDisk(ctx, root, w.disk())
}

// unshareDisk keeps a boot from writing to a checkpoint, which can have the very same file.
func (w *worker) unshareDisk(ctx context.Context, sb sandbox.Record) error {
	var st unix.Stat_t
	if len(sb.Replicas) == 0 || unix.Stat(w.disk(), &st) != nil || st.Nlink == 1 {
		return nil
	}
	clone := func(path string) error { return w.cfg.Captures.Clone(ctx, w.disk(), path) }
	if err := w.replaceDisk(clone, true); err != nil {
		return err
	}
	return durable.Sync(w.dir)
}

// fetchFiles makes the files of a sandbox that has been handed to this node.
func (w *worker) fetchFiles(sb sandbox.Record) error {
	ctx, cancel := w.while(func(now sandbox.Record) bool {
		return now.Contents.Remote && w.parent.owns(now) && (!now.Deleting() || now.Contents.UnsavedVolumes)
	})
	defer cancel()
	err := w.unpackReplica(ctx, sb)
	switch {
	case ctx.Err() != nil:
		return nil
	case err != nil && sb.Provisioning():
		return w.reportStartFailed(sb, err)
	case err != nil:
		return err
	}
	w.note("arrived on node %s", sb.Node)
	if err := w.report(sb, sandbox.Fetched{}); err != nil {
		return err
	}
	if sb.Suspended() {
		w.resumeIfSuspended()
	}
	return nil
}

// unpackReplica replaces the sandbox's files with those of its up-to-date replica.
func (w *worker) unpackReplica(ctx context.Context, sb sandbox.Record) error {
	c, err := w.cfg.Replicas.Fetch(ctx, sb)
	if err != nil {
		return fmt.Errorf("get the sandbox's files: %w", err)
	}
	if err := os.MkdirAll(w.dir, 0o700); err != nil {
		return err
	}
	for _, old := range []string{w.disk(), w.saved()} {
		if err := os.RemoveAll(old); err != nil {
			return err
		}
	}
	if err := cowfs.Link(ctx, c.Disk(), w.disk()); err != nil {
		return err
	}
	if err := w.unpackVolumes(ctx, sb, c); err != nil {
		return err
	}
	if sb.Paused() {
		if err := w.cfg.Captures.HardLink(ctx, c, w.saved()); err != nil {
			return err
		}
	}
	return syncAll(w.dir, w.cfg.Dir)
}

// goBackToCheckpoint fails a sandbox that has lost its disk over to the node that it is on.
func (w *worker) goBackToCheckpoint(sb sandbox.Record) error {
	return w.reportWithCheckpoint(sb, func(checkpoint sandbox.Replica, exists bool) sandbox.Event {
		if !exists {
			return nil
		}
		return sandbox.FailOver{To: sb.Node, Checkpoint: checkpoint}
	})
}
