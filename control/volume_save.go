package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
)

const (
	callSaveVolume = "volumes/1/save"
	// saveWait bounds the wait for a volume's writer, which copies and hashes all that the volume holds.
	saveWait = 15 * time.Minute
)

// volumeSaver brings a volume's newest version up to date with whoever writes it, on any node.
type volumeSaver struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	node    savingNode
}

// savingNode is what [volumeSaver] needs of this node.
type savingNode interface {
	SaveVolume(ctx context.Context, id string) error
}

// unsavedOn names the node that may have writes which a volume's newest version lacks, if any does.
func (s *volumeSaver) unsavedOn(v catalog.Volume) string {
	if writer := s.catalog.WriterOf(v.ID); writer.Contents.UnsavedVolumes {
		return writer.Node
	}
	return v.Editor
}

// save returns once a volume's newest version has all that was written before the call.
func (s *volumeSaver) save(ctx context.Context, id string) error {
	v, err := s.catalog.Volume(id)
	if err != nil {
		return err
	}
	node := s.unsavedOn(v)
	if !s.catalog.MayReturn(node) {
		return nil
	}
	if why := s.catalog.WriterOf(id).SaveFailure(); why != "" {
		return warren.Errorf(warren.ErrUnavailable, "get the latest of volume %q: %s", v.Name, why)
	}
	tooSlow := warren.Errorf(warren.ErrUnavailable, "volume %q is still being saved on node %s; try again", v.Name, node)
	ctx, cancel := context.WithTimeoutCause(ctx, saveWait, tooSlow)
	defer cancel()
	err = s.saveOn(ctx, node, id)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, peer.ErrNoAnswer):
		// Nothing that the caller asked for has been done.
		return warren.Errorf(warren.ErrUnavailable, "get the latest of volume %q: %s", v.Name, err.Error())
	}
	return fmt.Errorf("get the latest of volume %q from its writer: %w", v.Name, err)
}

func (s *volumeSaver) saveOn(ctx context.Context, node, id string) error {
	if node == s.catalog.Self() {
		return s.node.SaveVolume(ctx, id)
	}
	if !s.cluster.Answers(node) {
		return warren.Errorf(warren.ErrUnavailable, "node %s doesn't answer", node)
	}
	index, err := peer.Call[uint64](ctx, s.cluster.Calls, node, callSaveVolume, saveRequest{id, s.catalog.Index()})
	if err != nil {
		return err
	}
	return s.catalog.WaitForIndex(ctx, index)
}

// saveRequest has the catalog's index on the node that asks.
type saveRequest struct {
	VolumeID string `json:"volume_id"`
	Index    uint64 `json:"index"`
}

// saveForPeer returns the catalog's index from after the save.
func (s *volumeSaver) saveForPeer(ctx context.Context, r saveRequest) (uint64, error) {
	if err := s.catalog.WaitForIndex(ctx, r.Index); err != nil {
		return 0, err
	}
	err := s.node.SaveVolume(ctx, r.VolumeID)
	return s.catalog.Index(), err
}

// release readies a volume for a new writer. It leaves a sandbox that is to go on writing it for the commit to name.
func (s *volumeSaver) release(ctx context.Context, id string) error {
	if writer := s.catalog.WriterOf(id); writer.Exists() && !writer.Deleting() {
		return nil
	}
	if err := s.save(ctx, id); err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, settleWait)
	defer cancel()
	_ = s.catalog.Await(brief, func() bool { return !s.catalog.WriterOf(id).Deleting() })
	_, err := s.catalog.UpdateVolume(ctx, id, func(v *catalog.Volume) error {
		if !s.catalog.MayReturn(v.Editor) {
			v.Editor = ""
		}
		return nil
	})
	return err
}
