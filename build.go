package warren

// Dockerfile says how BuildKit is to build an image. Its context is sent with it.
type Dockerfile struct {
	// Context and Source are for the Go client, which sends the one and reads the other. They are paths among the files
	// that it is given. An empty Context is all of those, and an empty Source is the file named Dockerfile in the context.
	Context string `json:"-"`
	Source  string `json:"-"`
	// Content is the Dockerfile's text, in place of any file's.
	Content string `json:"content,omitempty"`
	// Ignore, unless it is nil, is the text of a .dockerignore that applies in place of the context's.
	Ignore *string `json:"ignore,omitempty"`
	// Args are the values of its ARG instructions.
	Args map[string]string `json:"args,omitempty"`
	// Target is the stage to build. Empty means the last.
	Target string `json:"target,omitempty"`
	// Secrets are what `RUN --mount=type=secret` reads, by id. They are not stored.
	Secrets map[string][]byte `json:"secrets,omitempty"`
}

// BuildSpec describes a snapshot to build from a Dockerfile.
type BuildSpec struct {
	Name string `json:"name"`
	// Tag is "latest" if empty.
	Tag         string            `json:"tag,omitempty"`
	Description string            `json:"description,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Shared      bool              `json:"shared,omitempty"`
	// Throwaway has it copied only to the nodes that use it.
	Throwaway bool `json:"throwaway,omitempty"`
	// FSCapacityBytes is the default, and the least, writable disk of its sandboxes. Zero takes the node's default.
	FSCapacityBytes int64 `json:"fs_capacity_bytes,omitempty"`

	Dockerfile Dockerfile `json:"dockerfile,omitzero"`
	// Builder is the size of the machine that builds it. A zero size takes the node's default.
	Builder Shape `json:"builder,omitzero"`
	// ProxyConfig applies to the build, and not to the sandboxes.
	ProxyConfig *ProxyConfig `json:"proxy_config,omitempty"`
	// Pull looks up the tags of its base images even if nothing else has changed.
	Pull bool `json:"pull,omitempty"`
}
