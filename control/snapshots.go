package control

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

const (
	defaultTag   = "latest"
	systemPrefix = systemUser + "/"
)

var (
	snapshotName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)*$`)
	snapshotTag  = regexp.MustCompile(`^\w[\w.-]{0,127}$`)
)

func noSnapshot(ref string) error {
	return warren.Errorf(warren.ErrNotFound, "there is no snapshot %.300q of yours or shared with you; `warren snapshot ls` lists them", ref)
}

// findSnapshot takes an id or name[:tag].
func (c *Control) findSnapshot(caller Caller, ref string) (catalog.Snapshot, error) {
	if IsID(ref) {
		snapshot, err := c.catalog.Snapshot(strings.ToLower(ref))
		if err != nil || !snapshot.Shared && snapshot.CreatedBy != caller.User && !caller.admin() {
			return catalog.Snapshot{}, noSnapshot(ref)
		}
		return snapshot, nil
	}
	name, tag, tagged := strings.Cut(ref, ":")
	if !tagged {
		tag = defaultTag
	}
	family, err := c.snapshotsNamed(caller, name)
	if err != nil {
		return catalog.Snapshot{}, err
	}
	for _, picks := range []func(catalog.Snapshot) bool{
		func(s catalog.Snapshot) bool { return slices.Contains(s.Tags, tag) },
		func(s catalog.Snapshot) bool {
			return !tagged && s.Status == warren.SnapshotReady && len(s.Tags) == 0 && !s.Superseded()
		},
		func(s catalog.Snapshot) bool { return s.Status != warren.SnapshotReady && s.BuildTag == tag },
	} {
		if i := slices.IndexFunc(family, picks); i >= 0 {
			return family[i], nil
		}
	}
	return catalog.Snapshot{}, noSnapshot(ref)
}

// snapshotsNamed returns one user's snapshots of a name, newest first. The
// caller's own hide any that others share, so nobody can take over a name in use.
func (c *Control) snapshotsNamed(caller Caller, name string) ([]catalog.Snapshot, error) {
	family := c.catalog.SnapshotsNamed(caller.User, name)
	if len(family) == 0 {
		family = c.catalog.SnapshotsShared(name)
	}
	for _, s := range family {
		if s.CreatedBy != family[0].CreatedBy {
			return nil, warren.Errorf(warren.ErrConflict, "both %s and %s share a snapshot named %q; use its id", family[0].CreatedBy, s.CreatedBy, name)
		}
	}
	slices.SortFunc(family, func(a, b catalog.Snapshot) int {
		return cmp.Or(b.CreatedAt.Compare(a.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	return family, nil
}

// show adds the count of its copies and the progress of a build, and keeps a
// private snapshot's variables from an admin, and any one's credentials from all but its creator.
func (c *Control) show(caller Caller, s catalog.Snapshot) warren.Snapshot {
	if s.CreatedBy != caller.User && !s.Shared {
		s.RunConfig.EnvVars, s.ProxyConfig = nil, nil
	}
	if s.CreatedBy != caller.User {
		s.ProxyConfig = limitsOf(s.ProxyConfig)
	}
	if len(s.Holders) > 0 {
		s.Replicas = len(c.catalog.Present(s.Holders))
	}
	s.Replicated = s.Replicas >= c.catalog.Replicas(s.Throwaway)
	c.mu.Lock()
	defer c.mu.Unlock()
	if b := c.builds[s.ID]; b != nil && s.Status == warren.SnapshotBuilding {
		s.StatusMessage = b.progress
	} else if s.Status == warren.SnapshotBuilding && s.Builder != "" && s.Builder != c.catalog.Self() {
		s.StatusMessage = "being made on node " + s.Builder
	}
	if s.Tags == nil {
		s.Tags = []string{}
	}
	return s.Snapshot
}

// Snapshot finds a snapshot by its id or name[:tag].
func (c *Control) Snapshot(caller Caller, ref string) (warren.Snapshot, error) {
	snapshot, err := c.findSnapshot(caller, ref)
	return c.show(caller, snapshot), err
}

// AwaitSnapshotCopies returns a snapshot once it is replicated or has failed, or as it is when ctx ends.
func (c *Control) AwaitSnapshotCopies(ctx context.Context, caller Caller, id string) (s warren.Snapshot, err error) {
	_ = c.catalog.Await(ctx, func() bool {
		s, err = c.Snapshot(caller, id)
		return err != nil || s.Replicated || s.Status == warren.SnapshotFailed
	})
	return s, err
}

// SnapshotsNamed returns the snapshots that a name can refer to.
func (c *Control) SnapshotsNamed(caller Caller, name string) (list []warren.Snapshot, err error) {
	family, err := c.snapshotsNamed(caller, name)
	if err == nil && len(family) == 0 {
		err = noSnapshot(name)
	}
	for _, s := range family {
		list = append(list, c.show(caller, s))
	}
	return list, err
}

// Snapshots lists the caller's snapshots and the shared ones, or everyone's.
func (c *Control) Snapshots(caller Caller, allUsers bool) (list []warren.Snapshot, err error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return nil, err
	}
	for _, s := range c.catalog.Snapshots() {
		if allUsers || s.Shared || s.CreatedBy == caller.User {
			list = append(list, c.show(caller, s))
		}
	}
	return list, nil
}

// ShareSnapshot lets every user start sandboxes from a snapshot, or takes that
// back. The sandboxes that they already have are not touched.
func (c *Control) ShareSnapshot(ctx context.Context, caller Caller, ref string, shared bool) (warren.Snapshot, error) {
	snapshot, err := c.findSnapshot(caller, ref)
	if err != nil {
		return warren.Snapshot{}, err
	}
	if snapshot.CreatedBy != caller.User && (shared || !caller.admin() || snapshot.CreatedBy == systemUser) {
		return warren.Snapshot{}, warren.Errorf(warren.ErrForbidden, "snapshot %q belongs to %s", snapshot.Name, snapshot.CreatedBy)
	}
	snapshot, err = c.catalog.UpdateSnapshot(ctx, snapshot.ID, func(s *catalog.Snapshot) error {
		s.Shared = shared
		return nil
	})
	return c.show(caller, snapshot), err
}

// SetEvictable lets the node drop a snapshot's image and pull it again, or forbids that.
func (c *Control) SetEvictable(ctx context.Context, caller Caller, ref string, evictable bool) (warren.Snapshot, error) {
	snapshot, err := c.findSnapshot(caller, ref)
	switch {
	case err != nil:
	case snapshot.CreatedBy != caller.User:
		err = warren.Errorf(warren.ErrForbidden, "snapshot %q belongs to %s", snapshot.Name, snapshot.CreatedBy)
	case evictable && (snapshot.DockerImage == "" || snapshot.SourceSandboxID != "" || snapshot.Capture != ""):
		err = warren.Invalidf("evictable", "snapshot %q is not just an image in a registry, so it couldn't be pulled again", snapshot.Name)
	case !evictable && snapshot.Status == warren.SnapshotReady:
		err = c.node.Check(ctx, snapshot, false)
	}
	if err == nil {
		snapshot, err = c.catalog.UpdateSnapshot(ctx, snapshot.ID, func(s *catalog.Snapshot) error {
			s.Evictable = evictable
			return nil
		})
	}
	return c.show(caller, snapshot), err
}

// DeleteSnapshot removes a snapshot that no sandbox uses, and ends its build.
func (c *Control) DeleteSnapshot(ctx context.Context, caller Caller, ref string) error {
	snapshot, err := c.findSnapshot(caller, ref)
	switch {
	case err != nil:
		return err
	case snapshot.CreatedBy == systemUser && len(snapshot.Tags) > 0:
		return warren.Errorf(warren.ErrForbidden, "snapshots under %s are read-only", systemPrefix)
	case snapshot.CreatedBy != caller.User && !caller.admin():
		return warren.Errorf(warren.ErrForbidden, "snapshot %q belongs to %s", snapshot.Name, snapshot.CreatedBy)
	}
	if err := c.catalog.DeleteSnapshot(ctx, snapshot.ID); err != nil {
		return err
	}
	c.cancelBuild(snapshot.ID)
	c.node.Collect()
	return nil
}
