package catalog

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
)

// Snapshot is a snapshot's record. Storing one takes its Tags away from its
// creator's other snapshots of the same name.
type Snapshot struct {
	warren.Snapshot
	// Image is the id of its image in the node's store. The node sets it.
	Image string `json:"image,omitempty"`
	// Packs says how much of its image's contents is in each pack, if the image is packed. FSUsedBytes includes all of that.
	Packs []PackShare `json:"packs,omitempty" since:"10"`
	// BuildTag is the tag that it takes once it is ready.
	BuildTag string `json:"build_tag,omitempty"`
	// Capture is the digest of the disk, and any memory, that it holds besides its image.
	Capture string `json:"capture,omitempty"`
	// DiskBytes is the part of FSUsedBytes that the captured disk holds. Zero means that it is not known.
	DiskBytes int64 `json:"disk_bytes,omitempty" since:"8"`
	// Lifecycle, if it was carried over from a sandbox, is the default of those made from it.
	Lifecycle Lifecycle `json:"lifecycle,omitzero"`
	// Opaque is as in a [Sandbox].
	Opaque Sealed `json:"opaque,omitzero"`
	// Blueprint is set on a snapshot that one built.
	Blueprint Blueprint `json:"blueprint,omitzero"`
	// Startup is what was left running in its memory, and runs again after a boot.
	Startup Startup `json:"startup,omitzero" since:"8"`
	// BuildKey covers all that went into its image, if that was built from a Dockerfile, and another build would give the same.
	BuildKey string `json:"build_key,omitempty" since:"9"`
	// HasMountedFiles says that its disk may have files that were cached from buckets or repositories.
	HasMountedFiles bool `json:"has_mounted_files,omitempty" since:"11"`
	// Builder is the node that makes it ready. Empty means the only one that there was.
	Builder string `json:"builder,omitempty"`
	// Holders are the nodes that have all its files. Before it is in a cluster, it may name none.
	Holders []string `json:"holders,omitempty"`
	// RootDigest is that of its image's root disk, once a holder has read that. For a packed image it is the image's id.
	RootDigest string `json:"root_digest,omitempty"`
	// Needs is what its memory resumes on.
	Needs Platform `json:"needs,omitzero"`
	// Evicted says that a cache dropped its image, so no copies are made until it is used again.
	Evicted bool `json:"evicted,omitempty"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

// Lifecycle says when a sandbox stops and goes.
type Lifecycle struct {
	Carried                bool `json:"carried"`
	IdleTTLSeconds         int  `json:"idle_ttl_seconds"`
	DeleteAfterStopSeconds int  `json:"delete_after_stop_seconds"`
	PreserveMemoryOnStop   bool `json:"preserve_memory_on_stop"`
}

// Blueprint is what is kept of one. The blueprint of a name is the version that has a tag.
type Blueprint struct {
	// Key covers all that went into the build.
	Key  string `json:"key"`
	Pool int    `json:"pool"`
}

// Startup is a blueprint's start command, and the check that says when its program is ready.
type Startup struct {
	Command             string `json:"command"`
	Ready               string `json:"ready"`
	ReadyTimeoutSeconds int    `json:"ready_timeout_seconds,omitempty"`
	// Login has both run in login shells.
	Login bool `json:"login,omitempty" since:"12"`
	// EnvVars are those that its build had, and its sandboxes' other commands don't.
	EnvVars map[string]string `json:"env_vars,omitempty" since:"12"`
	// As, if it is set, keeps an inherited command as its own snapshot ran it.
	As *StartupPlace `json:"as,omitempty" since:"12"`
}

// StartupPlace is the user and the directory of a [Startup].
type StartupPlace struct {
	User    string `json:"user"`
	WorkDir string `json:"work_dir"`
}

// Settings returns those of both commands. run is the snapshot's.
func (s Startup) Settings(run warren.RunConfig) warren.RunConfig {
	run = run.With(warren.RunConfig{EnvVars: s.EnvVars})
	if s.As != nil {
		run.User, run.WorkDir = s.As.User, s.As.WorkDir
	}
	return run
}

// StartupSince is the version of the catalog from which a snapshot has its [Startup].
const StartupSince = 8

// MemoryShape is the size at which the snapshot's memory resumes, or zero if it holds none.
func (s Snapshot) MemoryShape() warren.Shape {
	if s.MemorySnapshotSizeBytes == 0 {
		return warren.Shape{}
	}
	return warren.Shape{VCPUs: s.VCPUs, MemBytes: s.MemBytes, FSCapacityBytes: s.FSCapacityBytes}
}

// Published reports whether the snapshot is the version of a blueprint that is in use.
func (s Snapshot) Published() bool { return s.Blueprint.Key != "" && len(s.Tags) > 0 }

// Superseded reports whether the snapshot is any other version of a blueprint.
func (s Snapshot) Superseded() bool { return s.Blueprint.Key != "" && len(s.Tags) == 0 }

// ImageLost reports whether the snapshot failed after it was ready, because its image can't be had. It is ready again once that can.
// One that was never ready still has its BuildTag.
func (s Snapshot) ImageLost() bool {
	return s.Status == warren.SnapshotFailed && s.Image != "" && s.BuildTag == ""
}

func (s Snapshot) id() string       { return s.ID }
func (s Snapshot) revision() uint64 { return s.Revision }

func (s Snapshot) indexKeys() []indexKey {
	keys := []indexKey{named(s.CreatedBy, s.Name), createdBy(s.CreatedBy), onImage(s.Image)}
	if s.Status == warren.SnapshotBuilding {
		keys = append(keys, onNode(s.Builder))
	}
	if s.Shared {
		keys = append(keys, sharedAs(s.Name))
	}
	return keys
}

func sharedAs(name string) indexKey { return indexKey{"shared", "", name} }
func onImage(id string) indexKey    { return indexKey{"image", "", id} }

func (s Snapshot) clone() Snapshot {
	s.Tags, s.Holders = slices.Clone(s.Tags), slices.Clone(s.Holders)
	s.Packs = slices.Clone(s.Packs)
	s.Labels = maps.Clone(s.Labels)
	s.Startup.EnvVars = maps.Clone(s.Startup.EnvVars)
	if s.Startup.As != nil {
		s.Startup.As = new(*s.Startup.As)
	}
	s.RunConfig.EnvVars = maps.Clone(s.RunConfig.EnvVars)
	s.StartupCommand.Argv = slices.Clone(s.StartupCommand.Argv)
	s.ProxyConfig, s.Opaque.Data = CloneProxyConfig(s.ProxyConfig), slices.Clone(s.Opaque.Data)
	if c := s.ImageConfig; c != nil {
		s.ImageConfig = &warren.ImageConfig{
			Entrypoint:   slices.Clone(c.Entrypoint),
			Cmd:          slices.Clone(c.Cmd),
			ExposedPorts: slices.Clone(c.ExposedPorts),
		}
	}
	return s
}

func (s *state) putSnapshot(snap Snapshot, index uint64) error {
	if err := s.snapshots.admit(snap); err != nil {
		return err
	}
	if err := s.chargeSnapshot(s.snapshots.rows[snap.ID], snap); err != nil {
		return err
	}
	moves := func(tag string) bool { return slices.Contains(snap.Tags, tag) }
	for _, other := range s.snapshots.find(named(snap.CreatedBy, snap.Name)) {
		if other.ID != snap.ID && slices.ContainsFunc(other.Tags, moves) {
			other.Tags = slices.DeleteFunc(other.Tags, moves)
			other.UpdatedAt, other.Revision = snap.UpdatedAt, index
			s.snapshots.put(other)
		}
	}
	snap.Revision = index
	s.snapshots.put(snap)
	return nil
}

// chargeSnapshot judges a change of a snapshot's size, and ends the reservation that was held for it.
func (s *state) chargeSnapshot(old, snap Snapshot) error {
	if !s.countsEverything() || snap.FSUsedBytes == old.FSUsedBytes && snap.Capture == old.Capture {
		return nil
	}
	more := s.accounts.growth(old, snap) - s.reservations.rows[snap.ID].Usage.FSCapacityBytes
	if err := s.allow(snap.CreatedBy, storage(more)); err != nil {
		return err
	}
	s.reservations.remove(snap.ID)
	return nil
}

// keepImages is part of the move to version 8. Before it, a snapshot was evictable unless its owner said otherwise.
func (s *state) keepImages(index uint64) {
	for _, snap := range s.snapshots.stored() {
		if snap.Evictable {
			snap.Evictable, snap.Revision = false, index
			s.snapshots.put(snap)
		}
	}
}

func (s *state) deleteSnapshot(id string) error {
	snap, err := s.snapshots.get(id)
	if err != nil {
		return err
	}
	if n := len(s.sandboxes.index[usesSnapshot(id)]); n > 0 {
		return warren.Errorf(warren.ErrConflict, "snapshot %q is in use; first delete the sandboxes made from it (%d)", snap.Name, n)
	}
	s.snapshots.remove(id)
	return nil
}

// Snapshot returns one snapshot, or [warren.ErrNotFound].
func (c *Catalog) Snapshot(id string) (Snapshot, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.snapshots.get(id)
}

// Snapshots returns every snapshot.
func (c *Catalog) Snapshots() []Snapshot {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.snapshots.all()
}

// SnapshotsNamed returns the user's snapshots of that name.
func (c *Catalog) SnapshotsNamed(user, name string) []Snapshot {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.snapshots.find(named(user, name))
}

// SnapshotsOf returns all the user's snapshots.
func (c *Catalog) SnapshotsOf(user string) []Snapshot {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.snapshots.find(createdBy(user))
}

// SnapshotsShared returns every user's shared snapshots of that name.
func (c *Catalog) SnapshotsShared(name string) []Snapshot {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.snapshots.find(sharedAs(name))
}

// SnapshotsBuilding returns those that a node has yet to make ready.
func (c *Catalog) SnapshotsBuilding(builder string) []Snapshot {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.snapshots.find(onNode(builder))
}

// SnapshotInUse reports whether any sandbox was made from the snapshot.
func (c *Catalog) SnapshotInUse(id string) bool {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return len(c.state.sandboxes.index[usesSnapshot(id)]) > 0
}

// ImageAdds is how much a snapshot's image would add to a user's storage, given the snapshots that they have.
func (c *Catalog) ImageAdds(user string, snap Snapshot) int64 {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.accounts.imageGrowth(user, snap)
}

// ImageInUse reports whether any snapshot lies on an image.
func (c *Catalog) ImageInUse(image string) bool {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return len(c.state.snapshots.index[onImage(image)]) > 0
}

// CreateSnapshot adds a snapshot.
func (c *Catalog) CreateSnapshot(ctx context.Context, snap Snapshot) error {
	snap.Revision = 0
	stampNew(&snap.CreatedAt, &snap.UpdatedAt)
	return c.create(ctx, command{PutSnapshot: &snap})
}

// UpdateSnapshot commits what edit does to the current record, and sets UpdatedAt. edit runs again
// if another change comes between, and its error aborts the update. An unchanged record writes nothing.
func (c *Catalog) UpdateSnapshot(ctx context.Context, id string, edit func(*Snapshot) error) (Snapshot, error) {
	return update(ctx, c, c.Snapshot, id, edit, func(snap *Snapshot) command {
		snap.UpdatedAt = time.Now().UTC()
		return command{PutSnapshot: snap}
	})
}

// DeleteSnapshot removes a snapshot. It returns [warren.ErrConflict] while a sandbox uses it.
func (c *Catalog) DeleteSnapshot(ctx context.Context, id string) error {
	return c.propose(ctx, command{DeleteSnapshot: &id})
}
