package warren

import "time"

// MaxVolumes bounds the volumes of one sandbox.
const MaxVolumes = 4

// VolumeStatus says whether a volume can be used.
type VolumeStatus string

// The statuses of a volume.
const (
	VolumeReady VolumeStatus = "ready"
	// VolumeUnreachable says that only nodes which don't answer have its latest files.
	VolumeUnreachable VolumeStatus = "unreachable"
	// VolumeFailed says that no node of the cluster has its files.
	VolumeFailed VolumeStatus = "failed"
)

// Volume is named storage that outlives sandboxes, private to the user who created it.
// One sandbox can write it, and any number can read it.
type Volume struct {
	ID            string            `json:"id"`
	Name          string            `json:"name"`
	Status        VolumeStatus      `json:"status"`
	StatusMessage string            `json:"status_message,omitempty"`
	SizeBytes     int64             `json:"size_bytes"`
	Description   string            `json:"description"`
	Labels        map[string]string `json:"labels"`
	// SourceVolumeID is that of the volume that it is a clone of, which may be gone.
	SourceVolumeID string `json:"source_volume_id,omitempty"`
	// DeletedWith is set on a fork's copy of a volume. It is the ID of that fork.
	DeletedWith string `json:"deleted_with,omitempty"`
	// Sensitive says that a sandbox which is marked so has written it. It marks every sandbox that has the volume.
	Sensitive   bool               `json:"sensitive,omitempty"`
	Attachments []VolumeAttachment `json:"attachments"`
	// SavedAt is the moment of its last save, which is zero if it has had none. Replicas counts the nodes that have that.
	SavedAt  time.Time `json:"saved_at,omitzero"`
	Replicas int       `json:"replicas"`

	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	CreatedBy string    `json:"created_by"`
	UpdatedBy string    `json:"updated_by"`
}

// VolumeAttachment is a sandbox that has a volume.
type VolumeAttachment struct {
	SandboxID   string `json:"sandbox_id"`
	SandboxName string `json:"sandbox_name"`
	MountPath   string `json:"mount_path"`
	ReadOnly    bool   `json:"read_only"`
}

// VolumeMount asks for a volume in a new sandbox.
type VolumeMount struct {
	// Volume is its name or ID.
	Volume    string `json:"volume"`
	MountPath string `json:"mount_path"`
	ReadOnly  bool   `json:"read_only,omitempty"`
}

// SandboxVolume is a volume that a sandbox has.
type SandboxVolume struct {
	VolumeID   string `json:"volume_id"`
	VolumeName string `json:"volume_name"`
	MountPath  string `json:"mount_path"`
	ReadOnly   bool   `json:"read_only"`
}

// FileType is the kind of a [VolumeFile].
type FileType string

// The kinds of file.
const (
	RegularFile FileType = "file"
	Directory   FileType = "directory"
	Symlink     FileType = "symlink"
	// OtherFile is a device, a pipe or a socket.
	OtherFile FileType = "other"
)

// VolumeFile describes a file in a volume. A guest may have made it, so check its Path and Target before using them elsewhere.
type VolumeFile struct {
	// Path begins with a slash, which stands for the top of the volume.
	Path      string   `json:"path"`
	Type      FileType `json:"type"`
	SizeBytes int64    `json:"size_bytes"`
	// Mode holds Unix permission bits, up to 07777.
	Mode uint32 `json:"mode"`
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	// Target is where a symbolic link leads.
	Target     string    `json:"target,omitempty"`
	ModifiedAt time.Time `json:"modified_at"`
	AccessedAt time.Time `json:"accessed_at"`
	ChangedAt  time.Time `json:"changed_at"`
}
