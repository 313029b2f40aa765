package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	defaultRefresh   = 5 * time.Minute
	defaultWriteBack = 5
	// maxMountWait bounds the first fetch of a new sandbox's repositories.
	maxMountWait = 30 * time.Minute
	// writeBackWait is how long a guest has to upload its cache.
	writeBackWait = 4 * time.Minute
	// suspendWriteBackWait leaves a host's shutdown time for its other sandboxes.
	suspendWriteBackWait = 15 * time.Second
)

// mountsOf describes a sandbox's mounts to its guest. A new sandbox starts only
// if they all work. One that has files of its own starts without, so that its user can get at those.
func mountsOf(sb sandbox.Record) *wire.Mounts {
	if sb.Mounts == nil {
		return nil
	}
	all := &wire.Mounts{CacheID: sb.Mounts.CacheID, Required: sb.NeverStarted()}
	for _, m := range sb.Mounts.Mounts {
		if m.Git != nil {
			all.Mounts = append(all.Mounts, repositoryOf(m))
		} else {
			all.Mounts = append(all.Mounts, bucketOf(m, sb.FSCapacityBytes/4/int64(len(sb.Mounts.Mounts))))
		}
	}
	return all
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

func repositoryOf(m warren.Mount) wire.Mount {
	ref := map[string]string{"": "HEAD", "branch": "refs/heads/", "tag": "refs/tags/"}[m.Git.Ref.Type] + m.Git.Ref.Name
	return wire.Mount{
		ID: m.ID, Path: m.MountPath, Refresh: seconds(m.Git.RefreshIntervalSeconds), Repository: &wire.Repository{URL: m.Git.RemoteURL, Ref: ref},
	}
}

func bucketOf(m warren.Mount, defaultCacheBytes int64) wire.Mount {
	b := &wire.Bucket{
		Google: m.GCS != nil, ReadOnly: m.ReadOnly, CacheBytes: cmp.Or(m.Cache.MaxSizeBytes, defaultCacheBytes),
		WriteBack: seconds(*cmp.Or(m.Cache.WritebackSeconds, new(defaultWriteBack))),
	}
	b.Name, b.Prefix = m.Bucket()
	return wire.Mount{ID: m.ID, Path: m.MountPath, Refresh: cmp.Or(seconds(m.RefreshIntervalSeconds), defaultRefresh), Bucket: b}
}

// expectMounts keeps users out of a machine that has just come up for sb, until [worker.awaitMounts].
func (w *worker) expectMounts(sb sandbox.Record) {
	w.mountsRequired = sb.NeverStarted()
	w.locked(func() { w.mounting = sb.Mounts != nil && !sb.Paused() })
}

// awaitMounts lets users in once the guest has its mounts. That follows the commit, since they need the network.
func (w *worker) awaitMounts(sb sandbox.Record) error {
	wanted, cancel := w.untilOvertaken(sb)
	defer cancel()
	running, cancel := w.machine.While(wanted)
	defer cancel()
	limit := maxReadyWait
	if w.mountsRequired {
		limit = maxMountWait
	}
	bounded, cancel := context.WithTimeoutCause(running, limit, fmt.Errorf("the mounts weren't ready within %s", limit))
	defer cancel()
	err := w.agent.AwaitMounts(bounded)
	switch {
	case running.Err() != nil:
		return nil
	case err != nil && w.mountsRequired:
		w.note("%v", err)
		w.locked(func() { w.failure = warren.Invalidf("mount_config", "%s", err.Error()) })
		return w.report(sb, sandbox.MountFailed{Why: err.Error()})
	case err != nil:
		w.note("%v", err)
		err = w.report(sb, sandbox.Warned{Message: err.Error()})
	}
	w.locked(func() { w.mounting = false })
	return err
}

// writeBack has a guest that is about to be saved or ended upload its cache, and commits what is left.
func (w *worker) writeBack(ctx context.Context, sb sandbox.Record, final bool) error {
	// With orders the sandbox has no network, and its node no quorum.
	if !sb.WritesBuckets() || len(w.parent.Orders(w.id)) > 0 {
		return nil
	}
	running, cancel := w.machine.While(ctx)
	defer cancel()
	within := writeBackWait
	if sb.Reason == sandbox.ForHostShutdown {
		within = suspendWriteBackWait
	}
	var err error
	if !final {
		err = w.freeze(running, 2*writeBackWait)
	}
	if err == nil {
		err = w.agent.WriteBack(running, wire.WriteBack{Within: within, Final: final})
	}
	if ctx.Err() != nil {
		return nil
	}
	var event sandbox.WroteBack
	if err != nil {
		fate := "it is uploaded when the sandbox next runs"
		if final && (sb.Deleting() || !sb.Contents.Disk) {
			fate = "it is lost"
		}
		event.Unsent = fmt.Sprintf("not all was written back, and %s: %v", fate, err)
		w.note("%s", event.Unsent)
	}
	_, err = w.cfg.Catalog.ChangeSandbox(catalog.WaitForOutcome(w.parent.ctx), w.id, func(now sandbox.Record) (sandbox.Event, error) {
		if !w.parent.owns(now) {
			return nil, nil
		}
		return event, nil
	})
	return err
}

// writeBackForCapture keeps the clones of a capture from each uploading the same files. The capture goes ahead whatever is left.
func (w *worker) writeBackForCapture(ctx context.Context, sb sandbox.Record) {
	if !sb.WritesBuckets() {
		return
	}
	running, cancel := w.machine.While(ctx)
	defer cancel()
	if err := w.agent.WriteBack(running, wire.WriteBack{Within: time.Minute, IgnoreOpen: true}); err != nil {
		w.note("not all was written back before a capture: %v", err)
	}
}

// WriteBack returns nil once a sandbox's buckets have all the files that it has written and closed. It wakes no sandbox.
// With closeAll, it ends the sandbox's programs if they have any others open, and waits for those too.
func (r *Reconciler) WriteBack(ctx context.Context, id string, closeAll bool) error {
	var agent *client.Client
	sb, err := r.await(ctx, id, func(w *worker) { agent = w.agent })
	switch {
	case agent != nil:
		return writeBackThrough(ctx, agent, closeAll)
	case err != nil && sb.Phase != sandbox.Failed:
		return err
	case sb.KeepsUnsentWrites():
		return errors.New(cmp.Or(sb.Message, "it didn't shut down") + "; start it to upload what is left")
	}
	return nil
}

func writeBackThrough(ctx context.Context, agent *client.Client, closeAll bool) error {
	if err := agent.WriteBack(ctx, wire.WriteBack{Within: writeBackWait, IgnoreOpen: true}); err != nil || !closeAll {
		return err
	}
	if agent.WriteBack(ctx, wire.WriteBack{Within: writeBackWait}) == nil {
		return nil
	}
	err := agent.WriteBack(ctx, wire.WriteBack{Within: writeBackWait, Final: true})
	// That lets it take commands again.
	thawErr := agent.Thaw(ctx)
	return errors.Join(err, thawErr)
}
