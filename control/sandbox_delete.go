package control

import (
	"context"
	"errors"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	callWriteBack = "mounts/1/write-back"
	wayOut        = "to lose that, delete it with force (`warren rm --force`)"
)

// Delete removes a sandbox and its disk. It is refused if that would lose what the sandbox has written to a
// volume or a bucket, unless force is set. With force, one that is already being deleted gives up on saving those.
func (l *Lifecycle) Delete(ctx context.Context, caller Caller, ref string, force bool) error {
	sb, err := l.sandboxFinder.findOwnOrAsAdmin(caller, ref, "sandbox.delete_requested")
	if err != nil {
		return err
	}
	if sb.Contents.UnsentWrites {
		// The upload can take longer than a client waits, and the delete must still follow it.
		ctx = context.WithoutCancel(ctx)
	}
	switch {
	case !force:
		err = l.checkNothingIsLost(ctx, sb)
	case sb.Deleting():
		_, err = l.catalog.ApplyToSandbox(ctx, sb.ID, sandbox.Abandon{})
	}
	if err != nil {
		return err
	}
	if err := l.remove(ctx, sb.ID); err != nil || force {
		return err
	}
	if why := l.catalog.PeekSandbox(sb.ID).SaveFailure(); why != "" {
		return warren.Errorf(warren.ErrConflict, "sandbox %q goes once its volumes are saved: %s; %s", sb.Name, why, wayOut)
	}
	return nil
}

// DeleteMany removes several at once, and returns an error or nil for each.
func (l *Lifecycle) DeleteMany(ctx context.Context, caller Caller, refs []string) []error {
	errs := make([]error, len(refs))
	var ids []string
	for i, ref := range refs {
		sb, err := l.sandboxFinder.findOwnOrAsAdmin(caller, ref, "sandbox.delete_requested")
		if err == nil {
			err = l.checkNothingIsLost(ctx, sb)
		}
		if err != nil {
			errs[i] = err
			continue
		}
		errs[i] = l.delete(ctx, sb.ID)
		ids = append(ids, sb.ID)
	}
	l.settle(ctx, ids...)
	return errs
}

// checkNothingIsLost has a sandbox upload its cache, and returns an error unless its owner can then keep all its writes.
func (l *Lifecycle) checkNothingIsLost(ctx context.Context, sb sandbox.Record) error {
	if !sb.WritesOutlive() || !l.catalog.MayReturn(sb.Node) {
		return nil
	}
	if l.isOwnerAbsent(sb) {
		return warren.Errorf(warren.ErrConflict,
			"node %s doesn't answer, and may have what sandbox %q wrote to a volume or a bucket; %s", sb.Node, sb.Name, wayOut)
	}
	if !sb.Contents.UnsentWrites || sb.Deleting() {
		return nil
	}
	var err error
	if sb.Node == l.catalog.Self() {
		err = l.node.WriteBack(ctx, sb.ID, true)
	} else {
		_, err = peer.Call[struct{}](ctx, l.owners.cluster.Calls, sb.Node, callWriteBack, sb.ID)
	}
	if _, gone := l.catalog.Sandbox(sb.ID); err == nil || errors.Is(gone, warren.ErrNotFound) {
		return nil
	}
	return warren.Errorf(warren.ErrConflict,
		"sandbox %q is kept, since it may have files that its buckets lack: %s; %s", sb.Name, err.Error(), wayOut)
}

func (l *Lifecycle) writeBackForPeer(ctx context.Context, id string) (struct{}, error) {
	return struct{}{}, l.node.WriteBack(ctx, id, true)
}

func (l *Lifecycle) isOwnerAbsent(sb sandbox.Record) bool {
	return sb.Node != l.catalog.Self() && !l.catalog.Member(sb.Node).Present()
}

// delete drops the record itself if no node ever will.
func (l *Lifecycle) delete(ctx context.Context, id string) error {
	if sb, err := l.catalog.Sandbox(id); err == nil && l.isOwnerAbsent(sb) {
		return l.catalog.DeleteSandbox(ctx, id)
	}
	return l.node.Delete(ctx, id)
}

func (l *Lifecycle) remove(ctx context.Context, id string) error {
	err := l.delete(ctx, id)
	if err == nil {
		l.settle(ctx, id)
	}
	return err
}

func (l *Lifecycle) settle(ctx context.Context, ids ...string) {
	ctx, cancel := context.WithTimeout(ctx, settleWait)
	defer cancel()
	for _, id := range ids {
		// The change is committed, and will happen whatever this says.
		_, _ = l.owners.wait(ctx, id)
	}
}
