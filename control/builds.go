package control

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// Builds makes snapshots from Dockerfiles.
type Builds struct {
	catalog *catalog.Catalog
	node    snapshotNode

	drafts       *snapshotDrafts
	metering     *metering
	imageBuilder *imageBuilder
	snapshots    *Snapshots
}

// NewBuild is a request to build a Dockerfile.
type NewBuild struct {
	Spec warren.BuildSpec
	// Context is a tar of the files that the Dockerfile can copy.
	Context io.Reader
	// Fresh reuses nothing.
	Fresh bool
	// Begin is called once the request is accepted, and returns where the build's log goes.
	Begin func() io.Writer
}

// Build returns a snapshot that is ready. One that fails or is cut short leaves none.
func (bs *Builds) Build(ctx context.Context, caller Caller, n NewBuild) (warren.Snapshot, error) {
	s, err := bs.describe(caller, n.Spec)
	if err != nil {
		return warren.Snapshot{}, err
	}
	build, err := bs.imageBuilder.accept(ctx, caller, imageOrder{
		spec: n.Spec.Dockerfile, context: n.Context, builder: n.Spec.Builder, proxyConfig: n.Spec.ProxyConfig,
		fresh: n.Fresh, pull: n.Spec.Pull,
	})
	if err != nil {
		return warren.Snapshot{}, err
	}
	log := n.Begin()
	defer bs.node.Collect()
	hold := bs.metering.holdFor(s)
	defer hold.Release(ctx)
	image, err := bs.imageBuilder.image(ctx, build, hold.Meter(), log)
	build.close(ctx)
	if err != nil {
		return warren.Snapshot{}, err
	}
	defer image.release()
	takeImage(&s, image.Image)
	s.BuildKey = image.key
	s.Sensitive = build.job.Sensitive
	if err := checkRunConfig(s.RunConfig); err != nil {
		return warren.Snapshot{}, err
	}
	if same, found := bs.findSame(s); found {
		fmt.Fprintln(log, "the snapshot is up to date")
		return bs.snapshots.show(caller, same), nil
	}
	fmt.Fprintln(log, "preparing a template")
	return bs.publish(ctx, caller, s)
}

func (bs *Builds) describe(caller Caller, spec warren.BuildSpec) (catalog.Snapshot, error) {
	n := NewSnapshot{
		Name: spec.Name, Tag: spec.Tag, Description: spec.Description, Labels: spec.Labels, Shared: spec.Shared, Throwaway: spec.Throwaway,
	}
	if spec.FSCapacityBytes != 0 {
		n.FSCapacityBytes = &spec.FSCapacityBytes
	}
	s, err := bs.drafts.describe(caller, n)
	if err != nil {
		return s, err
	}
	return s, bs.catalog.Room()
}

// findSame returns the snapshot that has a new one's name and tag, if it differs in nothing else.
func (bs *Builds) findSame(s catalog.Snapshot) (_ catalog.Snapshot, found bool) {
	for _, old := range bs.catalog.SnapshotsNamed(s.CreatedBy, s.Name) {
		if !slices.Contains(old.Tags, s.BuildTag) || old.Status != warren.SnapshotReady {
			continue
		}
		sameContents := old.Image == s.Image && old.BuildKey == s.BuildKey && old.Capture == "" && old.Sensitive == s.Sensitive
		sameSettings := old.FSCapacityBytes == s.FSCapacityBytes && old.Description == s.Description && maps.Equal(old.Labels, s.Labels)
		return old, sameContents && sameSettings && old.Shared == s.Shared && old.Throwaway == s.Throwaway
	}
	return catalog.Snapshot{}, false
}

// publish records a snapshot, and waits until it is ready. Otherwise it deletes it again.
func (bs *Builds) publish(ctx context.Context, caller Caller, s catalog.Snapshot) (warren.Snapshot, error) {
	if _, err := bs.snapshots.begin(ctx, caller, s); err != nil {
		return warren.Snapshot{}, err
	}
	var (
		now     warren.Snapshot
		missing error
	)
	err := bs.catalog.Await(ctx, func() bool {
		now, missing = bs.snapshots.Get(caller, s.ID)
		return missing != nil || now.Status != warren.SnapshotBuilding
	})
	switch {
	case missing != nil:
		return warren.Snapshot{}, warren.Errorf(warren.ErrConflict, "the snapshot was deleted before it was ready")
	case now.Status == warren.SnapshotReady:
		return now, nil
	case err == nil:
		err = warren.Errorf(warren.ErrBootFailed, "%s", now.StatusMessage)
	}
	if undoErr := bs.snapshots.Delete(context.WithoutCancel(ctx), caller, s.ID); undoErr != nil {
		return warren.Snapshot{}, fmt.Errorf("%w; snapshot %s is left, because: %s", err, s.ID, undoErr.Error())
	}
	return warren.Snapshot{}, err
}
