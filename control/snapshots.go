package control

import (
	"context"
	"io"
	"regexp"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node"
)

const (
	defaultTag   = "latest"
	systemPrefix = systemUser + "/"
)

var (
	snapshotName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*$`)
	snapshotTag  = regexp.MustCompile(`^\w[\w.-]{0,127}$`)
)

// Snapshots makes snapshots from images, and shows, shares and deletes snapshots of every kind.
type Snapshots struct {
	catalog *catalog.Catalog
	node    snapshotNode

	registries     *Registries
	snapshotFinder *snapshotFinder
	drafts         *snapshotDrafts
	metering       *metering
	builder        *snapshotBuilder
}

// snapshotNode is what [Snapshots] needs of this node.
type snapshotNode interface {
	Check(ctx context.Context, snapshot catalog.Snapshot, memory bool) error
	Collect()
}

// NewSnapshot is what a snapshot is made from an image with.
type NewSnapshot struct {
	Name            string                `json:"name"`
	Tag             string                `json:"tag"`
	DockerImage     string                `json:"docker_image"`
	RegistryID      string                `json:"registry_id"`
	FSCapacityBytes *int64                `json:"fs_capacity_bytes"`
	Architecture    string                `json:"architecture"`
	Description     string                `json:"description"`
	Shared          bool                  `json:"shared"`
	Labels          map[string]string     `json:"labels"`
	RunConfig       warren.RunConfig      `json:"run_config"`
	StartupCommand  warren.StartupCommand `json:"startup_command"`
	Evictable       *bool                 `json:"evictable"`
	Throwaway       bool                  `json:"throwaway"`
}

// Create returns a snapshot whose image is being pulled.
func (ss *Snapshots) Create(ctx context.Context, caller Caller, n NewSnapshot) (warren.Snapshot, error) {
	snapshot, err := ss.drafts.describe(caller, n)
	if err != nil {
		return warren.Snapshot{}, err
	}
	if n.DockerImage == "" {
		return warren.Snapshot{}, warren.Invalidf("docker_image", "docker_image is missing; name an image, like python:3.13")
	}
	if _, err := images.CheckRef(n.DockerImage); err != nil {
		return warren.Snapshot{}, warren.Invalidf("docker_image", "%w", err)
	}
	if _, err := ss.registries.loginFor(snapshot); err != nil {
		return warren.Snapshot{}, err
	}
	snapshot.Evictable = n.Evictable != nil && *n.Evictable
	return ss.begin(ctx, caller, snapshot)
}

// Import reads an image's archive, and returns a snapshot whose template is being built.
func (ss *Snapshots) Import(ctx context.Context, caller Caller, n NewSnapshot, archive io.Reader) (_ warren.Snapshot, err error) {
	snapshot, err := ss.drafts.describe(caller, n)
	if err != nil {
		return warren.Snapshot{}, err
	}
	hold := ss.metering.holdFor(snapshot)
	defer hold.Release(ctx)
	image, release, err := ss.metering.loadImage(ctx, node.ImageSource{Archive: archive}, hold.Meter(), nil)
	if err != nil {
		return warren.Snapshot{}, err
	}
	defer func() {
		release()
		if err != nil {
			ss.node.Collect()
		}
	}()
	takeImage(&snapshot, image)
	return ss.begin(ctx, caller, snapshot)
}

func (ss *Snapshots) begin(ctx context.Context, caller Caller, snapshot catalog.Snapshot) (warren.Snapshot, error) {
	if err := ss.catalog.CreateSnapshot(catalog.WaitForOutcome(ctx), snapshot); err != nil {
		return warren.Snapshot{}, err
	}
	ss.builder.start(snapshot.ID)
	return ss.show(caller, snapshot), nil
}

// show adds the count of its copies and the progress of a build, and keeps a
// private snapshot's variables from an admin, and any one's credentials from all but its creator.
func (ss *Snapshots) show(caller Caller, s catalog.Snapshot) warren.Snapshot {
	if s.CreatedBy != caller.User && !s.Shared {
		s.RunConfig.EnvVars, s.ProxyConfig = nil, nil
	}
	if s.CreatedBy != caller.User {
		s.ProxyConfig = limitsOf(s.ProxyConfig)
	}
	if len(s.Holders) > 0 {
		s.Replicas = len(ss.catalog.Present(s.Holders))
	}
	s.Replicated = s.Replicas >= ss.catalog.Replicas(s.Throwaway)
	if progress, here := ss.builder.progress(s.ID); here && s.Status == warren.SnapshotBuilding {
		s.StatusMessage = progress
	} else if s.Status == warren.SnapshotBuilding && s.Builder != "" && s.Builder != ss.catalog.Self() {
		s.StatusMessage = "being made on node " + s.Builder
	}
	if s.Tags == nil {
		s.Tags = []string{}
	}
	return s.Snapshot
}

// Get finds a snapshot by its id or name[:tag].
func (ss *Snapshots) Get(caller Caller, ref string) (warren.Snapshot, error) {
	snapshot, err := ss.snapshotFinder.find(caller, ref)
	return ss.show(caller, snapshot), err
}

// AwaitReplicas returns a snapshot once it is replicated or has failed, or as it is when ctx ends.
func (ss *Snapshots) AwaitReplicas(ctx context.Context, caller Caller, id string) (s warren.Snapshot, err error) {
	_ = ss.catalog.Await(ctx, func() bool {
		s, err = ss.Get(caller, id)
		return err != nil || s.Replicated || s.Status == warren.SnapshotFailed
	})
	return s, err
}

// Named returns the snapshots that a name can refer to.
func (ss *Snapshots) Named(caller Caller, name string) (list []warren.Snapshot, err error) {
	family, err := ss.snapshotFinder.named(caller, name)
	if err == nil && len(family) == 0 {
		err = noSnapshot(name)
	}
	for _, s := range family {
		list = append(list, ss.show(caller, s))
	}
	return list, err
}

// List lists the caller's snapshots and the shared ones, or everyone's.
func (ss *Snapshots) List(caller Caller, allUsers bool) (list []warren.Snapshot, err error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return nil, err
	}
	for _, s := range ss.catalog.Snapshots() {
		if allUsers || s.Shared || s.CreatedBy == caller.User {
			list = append(list, ss.show(caller, s))
		}
	}
	return list, nil
}

// Share lets every user start sandboxes from a snapshot, or takes that
// back. The sandboxes that they already have are not touched.
func (ss *Snapshots) Share(ctx context.Context, caller Caller, ref string, shared bool) (warren.Snapshot, error) {
	snapshot, err := ss.snapshotFinder.find(caller, ref)
	if err != nil {
		return warren.Snapshot{}, err
	}
	if snapshot.CreatedBy != caller.User && (shared || !caller.admin() || snapshot.CreatedBy == systemUser) {
		return warren.Snapshot{}, warren.Errorf(warren.ErrForbidden, "snapshot %q belongs to %s", snapshot.Name, snapshot.CreatedBy)
	}
	snapshot, err = ss.catalog.UpdateSnapshot(ctx, snapshot.ID, func(s *catalog.Snapshot) error {
		if shared && s.HasMountedFiles {
			return errMountedFiles
		}
		s.Shared = shared
		return nil
	})
	return ss.show(caller, snapshot), err
}

// SetEvictable lets the node drop a snapshot's image and pull it again, or forbids that.
func (ss *Snapshots) SetEvictable(ctx context.Context, caller Caller, ref string, evictable bool) (warren.Snapshot, error) {
	snapshot, err := ss.snapshotFinder.find(caller, ref)
	switch {
	case err != nil:
	case snapshot.CreatedBy != caller.User:
		err = warren.Errorf(warren.ErrForbidden, "snapshot %q belongs to %s", snapshot.Name, snapshot.CreatedBy)
	case evictable && (snapshot.DockerImage == "" || snapshot.SourceSandboxID != "" || snapshot.Capture != ""):
		err = warren.Invalidf("evictable", "snapshot %q is not just an image in a registry, so it couldn't be pulled again", snapshot.Name)
	case !evictable && snapshot.Status == warren.SnapshotReady:
		err = ss.node.Check(ctx, snapshot, false)
	}
	if err == nil {
		snapshot, err = ss.catalog.UpdateSnapshot(ctx, snapshot.ID, func(s *catalog.Snapshot) error {
			s.Evictable = evictable
			return nil
		})
	}
	return ss.show(caller, snapshot), err
}

// Delete removes a snapshot that no sandbox uses, and ends its build.
func (ss *Snapshots) Delete(ctx context.Context, caller Caller, ref string) error {
	snapshot, err := ss.snapshotFinder.find(caller, ref)
	switch {
	case err != nil:
		return err
	case snapshot.CreatedBy == systemUser && len(snapshot.Tags) > 0:
		return warren.Errorf(warren.ErrForbidden, "snapshots under %s are read-only", systemPrefix)
	case snapshot.CreatedBy != caller.User && !caller.admin():
		return warren.Errorf(warren.ErrForbidden, "snapshot %q belongs to %s", snapshot.Name, snapshot.CreatedBy)
	}
	if err := ss.catalog.DeleteSnapshot(ctx, snapshot.ID); err != nil {
		return err
	}
	ss.builder.cancel(snapshot.ID)
	ss.node.Collect()
	return nil
}
