package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	// volumeStep is what the size of a volume is rounded up to.
	volumeStep = 1 << 30
	// maxVolumeBytes is within the largest file that ext4 holds.
	maxVolumeBytes       = 15 << 40
	maxVolumeDescription = 1024
)

// Volumes makes, shows, changes and deletes volumes.
type Volumes struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster

	saver  *volumeSaver
	shapes *shapes
}

// NewVolume is what a volume is created with. A clone has its source's size.
type NewVolume struct {
	Name        string            `json:"name"`
	SizeBytes   int64             `json:"size_bytes"`
	Description string            `json:"description"`
	Labels      map[string]string `json:"labels"`
}

// VolumeChange replaces what it has. A nil field changes nothing.
type VolumeChange struct {
	Description *string
	Labels      *map[string]string
}

// findVolume finds a volume by its id, or by the name that the caller gave it. An admin finds another user's only by id.
func findVolume(cat *catalog.Catalog, caller Caller, ref string) (catalog.Volume, error) {
	v, err := cat.VolumeNamed(caller.User, ref)
	if IsID(ref) {
		v, err = cat.Volume(strings.ToLower(ref))
	}
	if err != nil || v.CreatedBy != caller.User && !caller.admin() {
		return catalog.Volume{}, warren.Errorf(warren.ErrNotFound, "you have no volume %.140q", ref)
	}
	return v, nil
}

// findOwnVolume is [findVolume] for what only the creator may do.
func findOwnVolume(cat *catalog.Catalog, caller Caller, ref string) (catalog.Volume, error) {
	v, err := findVolume(cat, caller, ref)
	if err == nil && v.CreatedBy != caller.User {
		return catalog.Volume{}, warren.Errorf(warren.ErrForbidden,
			"volume %s is private to %s; an admin can see it and delete it", v.ID, v.CreatedBy)
	}
	return v, err
}

// UsualSize is for a dialect whose volumes have none: that of a sandbox's disk.
func (vs *Volumes) UsualSize() int64 { return vs.shapes.defaults.FSCapacityBytes }

// Create makes an empty volume.
func (vs *Volumes) Create(ctx context.Context, caller Caller, n NewVolume) (warren.Volume, error) {
	if n.SizeBytes <= 0 || n.SizeBytes > maxVolumeBytes {
		return warren.Volume{}, warren.Invalidf("size_bytes", "size_bytes must be from 1 to %d (%s), and is rounded up to a whole GiB",
			int64(maxVolumeBytes), bytesize.Size(maxVolumeBytes))
	}
	v, err := vs.describe(caller, n)
	if err != nil {
		return warren.Volume{}, err
	}
	v.SizeBytes = (n.SizeBytes + volumeStep - 1) / volumeStep * volumeStep
	if err := vs.catalog.CreateVolume(ctx, v); err != nil {
		return warren.Volume{}, err
	}
	return vs.show(v), nil
}

func (vs *Volumes) describe(caller Caller, n NewVolume) (v catalog.Volume, err error) {
	now := time.Now().UTC()
	v = catalog.Volume{ID: uuid.NewString(), Name: n.Name, CreatedBy: caller.User, CreatedAt: now, UpdatedAt: now}
	if vs.catalog.Holdings(caller.User).Volumes >= maxVolumes {
		return v, errTooMany(maxVolumes, "volumes")
	}
	if err := checkName(n.Name); err != nil {
		return v, err
	}
	err = VolumeChange{&n.Description, &n.Labels}.apply(&v)
	return v, err
}

func (c VolumeChange) apply(v *catalog.Volume) (err error) {
	set(&v.Description, c.Description)
	if utf8.RuneCountInString(v.Description) > maxVolumeDescription {
		return warren.Invalidf("description", "description may have %d characters", maxVolumeDescription)
	}
	if c.Labels != nil {
		v.Labels, err = layLabels(nil, *c.Labels)
	}
	return err
}

// Clone makes a volume that has all that another has now, even if a sandbox is writing that.
func (vs *Volumes) Clone(ctx context.Context, caller Caller, ref string, n NewVolume) (warren.Volume, error) {
	source, err := findOwnVolume(vs.catalog, caller, ref)
	if err != nil {
		return warren.Volume{}, err
	}
	v, err := vs.describe(caller, n)
	if err != nil {
		return warren.Volume{}, err
	}
	if err := vs.saver.save(ctx, source.ID); err != nil {
		return warren.Volume{}, err
	}
	if source, err = vs.catalog.Volume(source.ID); err != nil {
		return warren.Volume{}, err
	}
	version, err := vs.catalog.CurrentVersion(source)
	if err != nil {
		return warren.Volume{}, err
	}
	if source.DeletedWith != "" && version.Digest == "" {
		return warren.Volume{}, warren.Errorf(warren.ErrConflict, "volume %q is a fork's copy, and was never saved", source.Name)
	}
	v.SizeBytes, v.SourceVolumeID, v.Sensitive = source.SizeBytes, source.ID, source.Sensitive
	if version.Digest != "" {
		v.Versions = []catalog.VolumeVersion{version}
	}
	if err := vs.catalog.CreateVolume(ctx, v); err != nil {
		return warren.Volume{}, err
	}
	return vs.show(v), nil
}

// Get returns one volume.
func (vs *Volumes) Get(caller Caller, ref string) (warren.Volume, error) {
	v, err := findVolume(vs.catalog, caller, ref)
	if err != nil {
		return warren.Volume{}, err
	}
	return vs.show(v), nil
}

// List lists the caller's volumes, or everyone's.
func (vs *Volumes) List(caller Caller, allUsers bool) (list []warren.Volume, err error) {
	if err := checkAllUsers(caller, allUsers); err != nil {
		return nil, err
	}
	for _, v := range vs.catalog.Volumes() {
		if allUsers || v.CreatedBy == caller.User {
			list = append(list, vs.show(v))
		}
	}
	return list, nil
}

// Update changes a volume's description or labels.
func (vs *Volumes) Update(ctx context.Context, caller Caller, ref string, change VolumeChange) (warren.Volume, error) {
	v, err := findOwnVolume(vs.catalog, caller, ref)
	if err != nil {
		return warren.Volume{}, err
	}
	v, err = vs.catalog.UpdateVolume(ctx, v.ID, func(v *catalog.Volume) error {
		v.UpdatedAt = time.Now().UTC()
		return change.apply(v)
	})
	if err != nil {
		return warren.Volume{}, err
	}
	return vs.show(v), nil
}

// Delete removes a volume and its files, unless a sandbox has it.
func (vs *Volumes) Delete(ctx context.Context, caller Caller, ref string) error {
	v, err := findVolume(vs.catalog, caller, ref)
	if err != nil {
		return err
	}
	// A sandbox's delete can return before that is gone. If it is still there after this, the commit says so.
	brief, cancel := context.WithTimeout(ctx, settleWait)
	defer cancel()
	_ = vs.catalog.Await(brief, func() bool {
		return !slices.ContainsFunc(vs.catalog.SandboxesWithVolume(v.ID), sandbox.Record.Deleting)
	})
	err = vs.catalog.DeleteVolume(ctx, v.ID)
	if v.DeletedWith != "" && errors.Is(err, warren.ErrNotFound) {
		return nil
	}
	return err
}

// show returns the API's object for a volume.
func (vs *Volumes) show(v catalog.Volume) warren.Volume {
	view := warren.Volume{
		ID: v.ID, Name: v.Name, SizeBytes: v.SizeBytes, Description: v.Description, Labels: map[string]string{},
		SourceVolumeID: v.SourceVolumeID, DeletedWith: v.DeletedWith, Sensitive: v.Sensitive, Attachments: []warren.VolumeAttachment{},
		CreatedAt: v.CreatedAt, UpdatedAt: v.UpdatedAt, CreatedBy: v.CreatedBy, UpdatedBy: v.CreatedBy,
	}
	maps.Copy(view.Labels, v.Labels)
	for _, sb := range vs.catalog.SandboxesWithVolume(v.ID) {
		attached := sb.Volumes[sb.PositionOf(v.ID)]
		view.Attachments = append(view.Attachments,
			warren.VolumeAttachment{SandboxID: sb.ID, SandboxName: sb.Name, MountPath: attached.MountPath, ReadOnly: attached.ReadOnly})
	}
	current, err := vs.catalog.CurrentVersion(v)
	if err != nil {
		view.Status, view.StatusMessage = warren.VolumeFailed, err.Error()
		return view
	}
	view.SavedAt = current.SavedAt
	view.Replicas = len(vs.catalog.Present(current.Holders))
	view.Status, view.StatusMessage = vs.health(v, current)
	return view
}

func (vs *Volumes) health(v catalog.Volume, current catalog.VolumeVersion) (_ warren.VolumeStatus, message string) {
	const wayOut = "it comes back if the node does, and goes back to its last save that another node has if the node is removed"
	switch node := vs.saver.unsavedOn(v); {
	case v.DeletedWith != "" && current.Digest == "" && !vs.catalog.MayReturn(node):
		return warren.VolumeFailed, "it is a fork's copy, and was never saved"
	case node != "" && !vs.catalog.MayReturn(node):
		return warren.VolumeReady, fmt.Sprintf("node %s was writing it, and has been removed, so it has only its last save", node)
	case node != "" && !vs.cluster.Answers(node):
		return warren.VolumeUnreachable, fmt.Sprintf("node %s was writing it, and doesn't answer; %s", node, wayOut)
	case current.Digest != "" && !slices.ContainsFunc(current.Holders, vs.cluster.Answers):
		holders := strings.Join(current.Holders, " and ")
		return warren.VolumeUnreachable, fmt.Sprintf("its last save is only on %s, which doesn't answer; %s", holders, wayOut)
	case current.Digest != v.Newest().Digest:
		return warren.VolumeReady, "its last save was lost with a node, so it went back to that of " + current.SavedAt.Format(time.RFC3339)
	}
	return warren.VolumeReady, ""
}
