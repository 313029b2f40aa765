package sandbox

import (
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
)

// Record is what the cluster knows of one sandbox. It is neither what the API shows,
// which is [warren.Sandbox], nor what the catalog stores. The zero value stands for no sandbox.
type Record struct {
	ID string
	Spec
	Access
	Lifecycle

	// ForkedFrom is the ID of the sandbox that it is a fork of, which may be gone.
	ForkedFrom string
	// InterpreterID is the ID of the interpreter whose script made it, which may be gone.
	InterpreterID string
	Architecture  string
	// Idempotency identifies the request that created it.
	Idempotency Idempotency
	// Ticket is the same in each try to place one create, so that at most one of them counts.
	Ticket string

	CreatedAt, UpdatedAt time.Time
	// UpdatedBy is the user who last changed its Spec or Access.
	CreatedBy, UpdatedBy string
	// Revision is the catalog's number for this version of the record.
	Revision uint64
}

// Spec is what a sandbox's user has set. [warren.Sandbox] describes the fields that it also has.
type Spec struct {
	Name       string
	SnapshotID string
	// ColdBoot says that it is to boot from its snapshot's disk, and not resume any memory.
	ColdBoot bool
	warren.Shape
	CPUMillicores int

	IdleTTLSeconds            int
	DeleteAfterStopSeconds    int
	Persistent                bool
	PreserveMemoryOnStop      bool
	Throwaway                 bool
	FailoverCheckpointSeconds int

	NodeLabels     map[string]string
	Labels         map[string]string
	RunConfig      warren.RunConfig
	StartupCommand warren.StartupCommand
	ProxyConfig    *warren.ProxyConfig
	// Opaque holds the opaque values of ProxyConfig, which has them empty.
	Opaque Sealed
	// Ports never changes, and is nil if it has no such settings.
	Ports *Ports

	// Volumes and Mounts never change. Mounts is nil if it has none.
	Volumes []Volume
	Mounts  *Mounts
}

// HasFailover reports whether the sandbox restarts from a checkpoint when its node is lost.
func (s Spec) HasFailover() bool { return s.FailoverCheckpointSeconds > 0 }

var notInHostname = regexp.MustCompile(`[^a-z0-9]+`)

// Hostname is the name that the sandbox's guest is given at each start.
func (s Spec) Hostname() string {
	hostname := notInHostname.ReplaceAllString(strings.ToLower(s.Name), "-")
	return strings.Trim(hostname[:min(len(hostname), 63)], "-")
}

// OwnRunConfig returns what the sandbox has laid over its snapshot's settings.
func (s Spec) OwnRunConfig(under warren.RunConfig) warren.RunConfig {
	own := warren.RunConfig{}.With(s.RunConfig)
	maps.DeleteFunc(own.EnvVars, func(name, value string) bool {
		inherited, ok := under.EnvVars[name]
		return ok && inherited == value
	})
	if own.User == under.User {
		own.User = ""
	}
	if own.WorkDir == under.WorkDir {
		own.WorkDir = ""
	}
	return own
}

// Access says who may use a sandbox, besides its creator.
type Access struct {
	// SharedWith names other users.
	SharedWith []string
	// Links are what its service URLs and download links rest on.
	Links []Link
}

// New returns the record of a sandbox that is to start on a node, from its snapshot.
func New(id string, spec Spec, node, user string, now time.Time) Record {
	return Record{
		ID:        id,
		Spec:      spec,
		Lifecycle: Lifecycle{State: StateStarting, Node: node, Epoch: 1},
		CreatedAt: now,
		UpdatedAt: now,
		CreatedBy: user,
		UpdatedBy: user,
	}
}

// Exists is false for the zero record.
func (r Record) Exists() bool { return r.ID != "" }
