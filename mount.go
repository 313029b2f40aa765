package warren

// MaxMounts bounds the mounts of one sandbox.
const MaxMounts = 8

// MountConfig has the buckets and repositories that a sandbox shows as directories.
type MountConfig struct {
	Auth   MountAuth `json:"auth"`
	Mounts []Mount   `json:"mounts"`
}

// MountAuth has the credentials of a sandbox's buckets. The node uses them only within each mount's bucket, prefix and mode.
type MountAuth struct {
	// AWS may be nil if the sandbox's [ProxyConfig] has a rule for AWS.
	AWS *AWSAuth `json:"aws,omitempty"`
	GCP *GCPAuth `json:"gcp,omitempty"`
}

// MountType says what a [Mount] shows.
type MountType string

// The types of a mount.
const (
	MountS3  MountType = "s3"
	MountGCS MountType = "gcs"
	MountGit MountType = "git"
)

// Mount is one bucket or repository. Of S3, GCS and Git, it has the one that its Type names.
type Mount struct {
	ID        string    `json:"id"`
	Type      MountType `json:"type"`
	MountPath string    `json:"mount_path"`
	// ReadOnly is for a bucket. A repository is always read-only.
	ReadOnly bool `json:"read_only,omitempty"`
	// RefreshIntervalSeconds is the longest time before another client's change to a bucket shows. Zero means five minutes.
	RefreshIntervalSeconds int        `json:"refresh_interval_seconds,omitempty"`
	Cache                  MountCache `json:"cache,omitzero"`

	S3  *S3Mount  `json:"s3,omitempty"`
	GCS *GCSMount `json:"gcs,omitempty"`
	Git *GitMount `json:"git,omitempty"`
}

// Writes reports whether the sandbox can change what the mount shows.
func (m Mount) Writes() bool { return m.Type != MountGit && !m.ReadOnly }

// Bucket returns the name and the prefix of the mount's bucket. They are empty for a repository.
func (m Mount) Bucket() (name, prefix string) {
	switch {
	case m.S3 != nil:
		return m.S3.Bucket, m.S3.Prefix
	case m.GCS != nil:
		return m.GCS.Bucket, m.GCS.Prefix
	}
	return "", ""
}

// MountCache says how a bucket's files are kept on the sandbox's disk.
type MountCache struct {
	// MaxSizeBytes is the size above which files that aren't in use are dropped. By default the mounts share a quarter of the disk.
	MaxSizeBytes int64 `json:"max_size_bytes,omitempty"`
	// WritebackSeconds is the time from when a file is closed until it is uploaded. Nil means 5.
	WritebackSeconds *int `json:"writeback_seconds,omitempty"`
}

// S3Mount is a bucket of S3, or of a server that is compatible with it.
type S3Mount struct {
	Bucket string `json:"bucket"`
	// Region is us-east-1 if it is empty.
	Region string `json:"region,omitempty"`
	// Prefix is the directory of the bucket that is shown. Empty means all of it.
	Prefix string `json:"prefix,omitempty"`
	// EndpointURL is AWS's if it is empty.
	EndpointURL string `json:"endpoint_url,omitempty"`
	// PathStyle puts the bucket's name in the path of each request, and not in its host.
	PathStyle bool `json:"path_style,omitempty"`
}

// GCSMount is a bucket of Google Cloud Storage.
type GCSMount struct {
	Bucket string `json:"bucket"`
	Prefix string `json:"prefix,omitempty"`
	// Location, if it is set, is the region whose endpoint is used.
	Location string `json:"location,omitempty"`
}

// GitMount is one commit of a repository.
type GitMount struct {
	RemoteURL string `json:"remote_url"`
	// Ref is the repository's default branch if it is zero.
	Ref GitRef `json:"ref,omitzero"`
	// RefreshIntervalSeconds is the time between two fetches. With zero there is one at each boot.
	RefreshIntervalSeconds int `json:"refresh_interval_seconds,omitempty"`
}

// GitRef names a branch or a tag.
type GitRef struct {
	// Type is "branch" or "tag".
	Type string `json:"type"`
	Name string `json:"name"`
}
