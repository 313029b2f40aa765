package warren

import "time"

// BlueprintSpec is a recipe for a snapshot with its programs already running.
type BlueprintSpec struct {
	// Name is also that of the snapshot.
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// Image is an OCI image to build on, and Snapshot one whose disk to build on.
	// With neither, it builds on the default snapshot.
	Image    string `json:"image,omitempty"`
	Snapshot string `json:"snapshot,omitempty"`
	// Dockerfile, in place of either, is built for the image.
	Dockerfile *Dockerfile `json:"dockerfile,omitempty"`
	// Registry is the name or ID of the login that Image is pulled with.
	Registry string `json:"registry,omitempty"`

	// A zero size takes the node's default.
	VCPUs           int   `json:"vcpus,omitempty"`
	MemBytes        int64 `json:"mem_bytes,omitempty"`
	FSCapacityBytes int64 `json:"fs_capacity_bytes,omitempty"`
	// RunConfig applies to Start, Ready and the sandboxes. Files and Setup take its
	// directory and variables, and run as root.
	RunConfig RunConfig `json:"run_config,omitzero"`
	// ProxyConfig applies to the build, and not to the sandboxes.
	ProxyConfig *ProxyConfig `json:"proxy_config,omitempty"`

	// Files are written before Setup runs.
	Files []BlueprintFile `json:"files,omitempty"`
	Setup []BlueprintStep `json:"setup,omitempty"`
	// Start is a shell command that is left running. It needs Ready.
	Start string `json:"start,omitempty"`
	// Ready is a shell command that is repeated until it succeeds, for up to
	// ReadyTimeoutSeconds, or 300 if that is zero.
	Ready               string `json:"ready,omitempty"`
	ReadyTimeoutSeconds int    `json:"ready_timeout_seconds,omitempty"`
	// Pool is how many running clones to keep at hand.
	Pool int `json:"pool,omitempty"`
}

// BlueprintFile is a file, or a directory of them, to put in a snapshot.
type BlueprintFile struct {
	// Path is absolute. If it ends in a slash, a file keeps its name under it.
	Path string `json:"path"`
	// Source is a path among the files that are sent with the blueprint. Without
	// one, the file holds Content.
	Source  string `json:"source,omitempty"`
	Content string `json:"content,omitempty"`
	// Mode is the permission bits. Zero means the source's, or 0644.
	Mode uint32 `json:"mode,omitempty"`
}

// BlueprintStep is one step of a build: a shell command, or else a file.
type BlueprintStep struct {
	Run  string         `json:"run,omitempty"`
	File *BlueprintFile `json:"file,omitempty"`
}

// Blueprint is the last version of a recipe that built.
type Blueprint struct {
	Name       string `json:"name"`
	SnapshotID string `json:"snapshot_id"`
	// Pool is how many running clones are wanted, and Warm how many there are now.
	Pool int `json:"pool"`
	Warm int `json:"warm"`
	// CreatedAt is when this version was built.
	CreatedAt time.Time `json:"created_at"`
	CreatedBy string    `json:"created_by"`
}
