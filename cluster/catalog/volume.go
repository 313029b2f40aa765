package catalog

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

// Volume is a volume's record. [warren.Volume] describes the fields that it also has.
//
// Its files are in immutable versions. Whoever writes it has a copy of the newest, and saves that as the next:
// either one sandbox, or one node's helper. The state machine keeps to that.
type Volume struct {
	ID             string            `json:"id"`
	Name           string            `json:"name"`
	SizeBytes      int64             `json:"size_bytes"`
	Description    string            `json:"description,omitempty"`
	Labels         map[string]string `json:"labels,omitempty"`
	SourceVolumeID string            `json:"source_volume_id,omitempty"`
	DeletedWith    string            `json:"deleted_with,omitempty"`
	Sensitive      bool              `json:"sensitive,omitempty"`
	// Versions has the newest first, and the one before until that has its replicas. An empty volume has none.
	Versions []VolumeVersion `json:"versions,omitempty"`
	// Editor is the node whose helper has a copy to write, if any does.
	Editor    string    `json:"editor,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	CreatedBy string    `json:"created_by"`
	// Revision belongs to the catalog.
	Revision uint64 `json:"revision"`
}

// VolumeVersion is a volume's disk as it was at one save. The zero value stands for an empty one.
type VolumeVersion struct {
	Digest  string    `json:"digest"`
	SavedAt time.Time `json:"saved_at"`
	// Holders are the nodes that have its file.
	Holders []string `json:"holders"`
}

// Newest returns the version of the last save.
func (v Volume) Newest() VolumeVersion {
	if len(v.Versions) == 0 {
		return VolumeVersion{}
	}
	return v.Versions[0]
}

// Writer is one run of the sandbox that saves a volume. It is zero for a helper.
type Writer struct {
	SandboxID string `json:"sandbox_id"`
	Epoch     uint64 `json:"epoch"`
}

func (v Volume) clone() Volume {
	v.Labels = maps.Clone(v.Labels)
	v.Versions = slices.Clone(v.Versions)
	for i := range v.Versions {
		v.Versions[i].Holders = slices.Clone(v.Versions[i].Holders)
	}
	return v
}

// Volume returns one volume, or [warren.ErrNotFound].
func (c *Catalog) Volume(id string) (Volume, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.volumes.get(id)
}

// VolumeNamed returns the user's volume of that name.
func (c *Catalog) VolumeNamed(user, name string) (Volume, error) {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.volumes.one(named(user, name))
}

// Volumes returns every volume.
func (c *Catalog) Volumes() []Volume {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.volumes.all()
}

// VolumesWith returns those that have a version with that digest: one, and any clones of it.
func (c *Catalog) VolumesWith(digest string) []Volume {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.volumes.find(withVersion(digest))
}

// VolumesEditedBy returns those whose editor a node is.
func (c *Catalog) VolumesEditedBy(node string) []Volume {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.volumes.find(onNode(node))
}

// SandboxesWithVolume returns those that read or write a volume.
func (c *Catalog) SandboxesWithVolume(id string) []sandbox.Record {
	return c.findSandboxes(usesVolume(id))
}

// WriterOf returns the sandbox that writes a volume, or the zero record.
func (c *Catalog) WriterOf(id string) sandbox.Record {
	sb, _ := c.oneSandbox(writesVolume(id))
	return sb
}

// CurrentVersion returns the newest version that a member of the cluster has.
// It is an error if the volume has been saved, and there is none.
func (c *Catalog) CurrentVersion(v Volume) (VolumeVersion, error) {
	for _, version := range v.Versions {
		if slices.ContainsFunc(version.Holders, c.MayReturn) {
			return version, nil
		}
	}
	if len(v.Versions) > 0 {
		return VolumeVersion{}, warren.Errorf(warren.ErrConflict, "no node of the cluster has the files of volume %q; delete it", v.Name)
	}
	return VolumeVersion{}, nil
}

// MayReturn reports whether a node is here, or may come back with its files.
func (c *Catalog) MayReturn(node string) bool { return node != "" && !c.Member(node).Removed }

// CreateVolume adds a volume. It returns [warren.ErrConflict] if its user has one of that
// name, and [warren.ErrUnavailable] if it is a clone of a version that has just been replaced.
func (c *Catalog) CreateVolume(ctx context.Context, v Volume) error {
	v.Revision = 0
	stampNew(&v.CreatedAt, &v.UpdatedAt)
	return c.create(ctx, command{PutVolume: &v})
}

// UpdateVolume is [Catalog.UpdateSnapshot] for a volume, and leaves UpdatedAt to edit.
func (c *Catalog) UpdateVolume(ctx context.Context, id string, edit func(*Volume) error) (Volume, error) {
	return update(ctx, c, c.Volume, id, edit, func(v *Volume) command { return command{PutVolume: v} })
}

// SaveVolume commits a new version that this node has. It is refused unless the
// writer is still in that epoch, or with no writer unless this node is still the editor, which it then no longer is.
func (c *Catalog) SaveVolume(ctx context.Context, id string, by Writer, digest string, savedAt time.Time) error {
	edit := func(v *Volume) error {
		if by == (Writer{}) && v.Editor != c.node {
			return errNotWriter(*v)
		}
		v.Editor = ""
		v.Sensitive = v.Sensitive || c.Marked(c.PeekSandbox(by.SandboxID))
		if v.Newest().Digest == digest && slices.Contains(v.Newest().Holders, c.node) {
			return nil
		}
		saved := VolumeVersion{Digest: digest, SavedAt: savedAt, Holders: []string{c.node}}
		v.Versions = append([]VolumeVersion{saved}, c.fallback(*v, digest)...)
		v.UpdatedAt = time.Now().UTC()
		return nil
	}
	_, err := update(ctx, c, c.Volume, id, edit, func(v *Volume) command { return command{PutVolume: v, VolumeWriter: by} })
	return err
}

// fallback returns the newest version besides one that would outlast this node, if there is any.
func (c *Catalog) fallback(v Volume, besides string) []VolumeVersion {
	isElsewhere := func(node string) bool { return node != c.node && c.MayReturn(node) }
	for _, version := range v.Versions {
		if version.Digest != besides && slices.ContainsFunc(version.Holders, isElsewhere) {
			return []VolumeVersion{version}
		}
	}
	return nil
}

// Marked reports whether a sandbox, its snapshot or one of its volumes is marked as sensitive.
func (c *Catalog) Marked(sb sandbox.Record) bool {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	isSensitive := func(v sandbox.Volume) bool { return c.state.volumes.rows[v.VolumeID].Sensitive }
	return sb.ProxyConfig != nil && sb.ProxyConfig.Sensitive || c.state.snapshots.rows[sb.SnapshotID].Sensitive ||
		slices.ContainsFunc(sb.Volumes, isSensitive)
}

// DeleteVolume removes a volume. It returns [warren.ErrConflict] while a sandbox has it.
func (c *Catalog) DeleteVolume(ctx context.Context, id string) error {
	return c.propose(ctx, command{DeleteVolume: &id})
}
