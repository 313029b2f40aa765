package wire

import "time"

// FirstMountPort is the port of [HostIP] at which the node serves a guest's first mount, if that is a bucket. The rest follow it.
const FirstMountPort = 9900

// Mounts are the buckets and repositories for the guest to show.
type Mounts struct {
	// CacheID names the directory that has their files. Those of any other are removed.
	CacheID string  `json:"cache_id"`
	Mounts  []Mount `json:"mounts"`
	// Required keeps the startup command from running unless they all work.
	Required bool `json:"required,omitempty"`
}

// Mount has either a Bucket or a Repository.
type Mount struct {
	ID   string `json:"id"`
	Path string `json:"path"`
	// Refresh is how old what it shows may be. It is zero for a repository that is fetched only once.
	Refresh    time.Duration `json:"refresh,omitempty"`
	Bucket     *Bucket       `json:"bucket,omitempty"`
	Repository *Repository   `json:"repository,omitempty"`
}

// Bucket is reached through the node, by S3's protocol with its name in the path, and with no credentials.
type Bucket struct {
	Name string `json:"name"`
	// Prefix is empty, or ends with a slash.
	Prefix string `json:"prefix,omitempty"`
	// Google says that the server is Google's, which can't copy an object in parts.
	Google     bool          `json:"google,omitempty"`
	ReadOnly   bool          `json:"read_only,omitempty"`
	CacheBytes int64         `json:"cache_bytes"`
	WriteBack  time.Duration `json:"write_back"`
}

// Repository is fetched as any program in the guest would fetch it.
type Repository struct {
	URL string `json:"url"`
	// Ref is HEAD, or a full name.
	Ref string `json:"ref"`
}

// WriteBack has the guest upload what it has written to its buckets. It is refused, with the files and the cause, if any is left.
type WriteBack struct {
	// Within bounds the wait.
	Within time.Duration `json:"within"`
	// Final first ends the workload, for a guest that is about to shut down.
	Final bool `json:"final,omitempty"`
	// IgnoreOpen doesn't count the files that a program still has open, which can't be uploaded until it closes them.
	IgnoreOpen bool `json:"ignore_open,omitempty"`
}
