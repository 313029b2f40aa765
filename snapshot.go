package warren

import "time"

// SnapshotStatus is where a snapshot is in its life cycle.
type SnapshotStatus string

// The statuses of a snapshot.
const (
	SnapshotBuilding SnapshotStatus = "building"
	SnapshotReady    SnapshotStatus = "ready"
	SnapshotFailed   SnapshotStatus = "failed"
)

// DefaultSnapshot names the snapshot that a sandbox starts from when it asks for none.
const DefaultSnapshot = "system/default"

// JupyterSnapshot names the snapshot whose sandboxes can run code in Jupyter's kernels. It is built at its first use.
const JupyterSnapshot = "system/jupyter"

// Snapshot is immutable state that sandboxes start from.
type Snapshot struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Tags move between the snapshots of one name, as in Docker.
	Tags   []string       `json:"tags"`
	Status SnapshotStatus `json:"status"`
	// StatusMessage is the progress of a build, or why the snapshot has failed.
	StatusMessage string `json:"status_message,omitempty"`
	Description   string `json:"description,omitempty"`
	// Shared lets every user start sandboxes from the snapshot.
	Shared bool `json:"shared"`
	// Sensitive says that it comes from a sandbox that was marked so. Its sandboxes count as marked.
	Sensitive bool `json:"sensitive,omitempty"`
	// Replicas counts the copies that are now safe on disk.
	Replicas     int    `json:"replicas"`
	Architecture string `json:"architecture"`
	// Replicated says that it has all the copies that it should. The API fills it in.
	Replicated bool `json:"replicated,omitempty"`
	// Throwaway has it copied only to the nodes that use it.
	Throwaway bool `json:"throwaway,omitempty"`

	DockerImage string `json:"docker_image,omitempty"`
	ImageDigest string `json:"image_digest,omitempty"`
	RegistryID  string `json:"registry_id,omitempty"`
	// ImageConfig is nil until the image is on the node.
	ImageConfig *ImageConfig `json:"image_config,omitempty"`
	// Evictable lets a node drop the image while nothing uses it, and pull it again by its digest.
	// It is false unless the snapshot's owner has asked for that.
	Evictable bool `json:"evictable,omitempty"`

	// SourceSandboxID names the sandbox that it was captured from, which may be gone.
	SourceSandboxID string `json:"source_sandbox_id,omitempty"`
	// MemorySnapshotSizeBytes is the space that its memory takes. It is zero if it holds none.
	MemorySnapshotSizeBytes int64 `json:"memory_snapshot_size_bytes,omitempty"`
	// These are the defaults of its sandboxes, if it has any. Its memory resumes only at that size.
	VCPUs         int   `json:"vcpus,omitempty"`
	CPUMillicores int   `json:"cpu_millicores,omitempty"`
	MemBytes      int64 `json:"mem_bytes,omitempty"`

	// FSCapacityBytes is the default, and the least, writable disk of its sandboxes.
	FSCapacityBytes int64 `json:"fs_capacity_bytes"`
	// FSUsedBytes is the size of the image as if it shared nothing, and of what a captured disk holds.
	FSUsedBytes int64 `json:"fs_used_bytes"`

	Labels map[string]string `json:"labels"`
	// RunConfig is the image's with the snapshot's own laid over it.
	RunConfig RunConfig `json:"run_config"`
	// StartupCommand is that of its sandboxes that give none.
	StartupCommand StartupCommand `json:"startup_command,omitzero" since:"9"`
	// ProxyConfig is that of its sandboxes that give none. Other users get no rules or callbacks.
	ProxyConfig *ProxyConfig `json:"proxy_config,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	CreatedBy string    `json:"created_by"`
}

// ImageConfig is what an image would start in a container. A sandbox runs it only if it is asked to.
type ImageConfig struct {
	Entrypoint   []string `json:"entrypoint,omitempty"`
	Cmd          []string `json:"cmd,omitempty"`
	ExposedPorts []string `json:"exposed_ports,omitempty"`
}

// Registry is one user's login to an image registry. The login itself is never returned.
type Registry struct {
	ID        string    `json:"id"`
	Name      string    `json:"name"`
	URL       string    `json:"url"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	CreatedBy string    `json:"created_by"`
	UpdatedBy string    `json:"updated_by"`
}
