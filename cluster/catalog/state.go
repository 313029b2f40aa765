package catalog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

// command is one log entry, with exactly one field set beside Version, Proposal and VolumeWriter. It
// carries every id and time, so applying it is deterministic.
type command struct {
	Version  int      `json:"version"`
	Proposal proposal `json:"proposal,omitzero"`

	RaiseVersion *raise `json:"raise_version,omitempty"`

	PutSandbox  *StoredSandbox `json:"put_sandbox,omitempty"`
	PutSnapshot *Snapshot      `json:"put_snapshot,omitempty"`
	PutKey      *Key           `json:"put_key,omitempty"`
	PutRegistry *Registry      `json:"put_registry,omitempty"`

	PutSystemKey *SystemKey      `json:"put_system_key,omitempty"`
	AddSandboxes []StoredSandbox `json:"add_sandboxes,omitempty"`
	PutSecret    *Secret         `json:"put_secret,omitempty"`
	PutApproval  *Approval       `json:"put_approval,omitempty"`
	PutQuota     *Quota          `json:"put_quota,omitempty"`
	PutNode      *Node           `json:"put_node,omitempty"`
	PutCluster   *Cluster        `json:"put_cluster,omitempty"`

	PutInterpreter    *Interpreter `json:"put_interpreter,omitempty"`
	DeleteInterpreter *string      `json:"delete_interpreter,omitempty"`

	PutReservation    *Reservation `json:"put_reservation,omitempty" since:"8"`
	DeleteReservation *string      `json:"delete_reservation,omitempty" since:"8"`

	PutVolume    *Volume `json:"put_volume,omitempty" since:"11"`
	VolumeWriter Writer  `json:"volume_writer,omitzero" since:"11"`
	DeleteVolume *string `json:"delete_volume,omitempty" since:"11"`

	DeleteSandbox   *string  `json:"delete_sandbox,omitempty"`
	DeleteSnapshot  *string  `json:"delete_snapshot,omitempty"`
	DeleteKey       *string  `json:"delete_key,omitempty"`
	DeleteRegistry  *string  `json:"delete_registry,omitempty"`
	DeleteSecret    *string  `json:"delete_secret,omitempty"`
	DeleteApprovals []string `json:"delete_approvals,omitempty"`
	DeleteQuota     *string  `json:"delete_quota,omitempty"`

	// event is what made PutSandbox. It stays on the node that proposes the command.
	event sandbox.Event
}

// raftSnapshot is the whole state.
type raftSnapshot struct {
	Version    int             `json:"version"`
	Sandboxes  []StoredSandbox `json:"sandboxes"`
	Snapshots  []Snapshot      `json:"snapshots"`
	Keys       []Key           `json:"keys"`
	Registries []Registry      `json:"registries"`
	SystemKeys []SystemKey     `json:"system_keys"`
	Secrets    []Secret        `json:"secrets"`
	Approvals  []Approval      `json:"approvals"`
	Quotas     []Quota         `json:"quotas"`
	Nodes      []Node          `json:"nodes"`
	Clusters   []Cluster       `json:"clusters"`
	// Interpreters came with version 7.
	Interpreters []Interpreter `json:"interpreters,omitempty"`
	Reservations []Reservation `json:"reservations,omitempty" since:"8"`
	Volumes      []Volume      `json:"volumes,omitempty" since:"11"`
	// Index is that of the last command in it.
	Index uint64 `json:"index"`
}

// state is the Raft state machine.
type state struct {
	mu           sync.RWMutex
	sandboxes    *table[StoredSandbox]
	snapshots    *table[Snapshot]
	keys         *table[Key]
	registries   *table[Registry]
	systemKeys   *table[SystemKey]
	secrets      *table[Secret]
	approvals    *table[Approval]
	quotas       *table[Quota]
	nodes        *table[Node]
	clusters     *table[Cluster]
	interpreters *table[Interpreter]
	reservations *table[Reservation]
	volumes      *table[Volume]
	// These are derived from the tables.
	accounts    accounts
	packHolders packHolders
	// used and load are derived from the sandboxes, by user and by node.
	used, load map[string]warren.Usage
	// index is that of the last command.
	index uint64
	// version is the cluster version. See [Catalog.Version].
	version int
	// commandVersion is that of the command being applied. A rule that came with
	// a version must test this, so that an old command is judged as its writer judged it.
	commandVersion int
	// changes wait for their command to succeed, and then go to the watchers.
	changes  []Change
	watchers watchers
	// broken is set by the first thing this release can't read. Nothing is
	// applied or compacted after that, so the files stay good for their writer.
	broken error
}

func newState() *state {
	s := &state{}
	s.fill(raftSnapshot{})
	return s
}

func (s *state) unreadable() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.broken
}

// Apply returns an error or nil.
func (s *state) Apply(entry *raft.Log) any {
	var cmd command
	unreadable := decode(fmt.Sprintf("log entry %d", entry.Index), entry.Data, &cmd)
	s.mu.Lock()
	s.broken = cmp.Or(s.broken, unreadable)
	verdict := s.apply(entry, cmd)
	changes := s.changes
	s.changes = nil
	if s.broken != nil {
		s.mu.Unlock()
		return verdict
	}
	s.index = entry.Index
	s.mu.Unlock()
	if verdict != nil {
		changes = nil
	}
	s.watchers.notify(entry.Index, entry.Term, cmd.Proposal, verdict, changes)
	return verdict
}

func (s *state) apply(entry *raft.Log, cmd command) error {
	s.commandVersion = cmd.Version
	switch {
	case s.broken != nil:
		return s.broken
	case cmd.Proposal.Term != 0 && cmd.Proposal.Term != entry.Term:
		return errOtherTerm
	case cmd.RaiseVersion != nil:
		return s.raiseVersion(cmd.Version, *cmd.RaiseVersion, entry.Index)
	case cmd.PutSandbox != nil:
		return s.putSandbox(*cmd.PutSandbox, entry.Index)
	case cmd.AddSandboxes != nil:
		return s.putSandboxes(cmd.AddSandboxes, entry.Index)
	case cmd.PutSnapshot != nil:
		return s.putSnapshot(*cmd.PutSnapshot, entry.Index)
	case cmd.PutKey != nil:
		return s.putKey(*cmd.PutKey, entry.Index)
	case cmd.PutRegistry != nil:
		return s.putRegistry(*cmd.PutRegistry, entry.Index)
	case cmd.PutSystemKey != nil:
		return s.putSystemKey(*cmd.PutSystemKey, entry.Index)
	case cmd.PutApproval != nil:
		return s.putApproval(*cmd.PutApproval, entry.Index)
	case cmd.PutSecret != nil:
		s.putSecret(*cmd.PutSecret, entry.Index)
		return nil
	case cmd.PutQuota != nil:
		s.quotas.put(*cmd.PutQuota)
		return nil
	case cmd.PutNode != nil:
		return s.putNode(*cmd.PutNode, entry.Index)
	case cmd.PutCluster != nil:
		return s.putCluster(*cmd.PutCluster, entry.Index)
	case cmd.PutInterpreter != nil:
		return s.putInterpreter(*cmd.PutInterpreter, entry.Index)
	case cmd.DeleteInterpreter != nil:
		s.deleteInterpreter(*cmd.DeleteInterpreter)
		return nil
	case cmd.PutReservation != nil:
		return s.putReservation(*cmd.PutReservation)
	case cmd.DeleteReservation != nil:
		s.reservations.remove(*cmd.DeleteReservation)
		return nil
	case cmd.PutVolume != nil:
		return s.putVolume(*cmd.PutVolume, cmd.VolumeWriter, entry.Index)
	case cmd.DeleteVolume != nil:
		return s.deleteVolume(*cmd.DeleteVolume)
	case cmd.DeleteQuota != nil:
		s.quotas.remove(*cmd.DeleteQuota)
		return nil
	case cmd.DeleteSecret != nil:
		s.secrets.remove(*cmd.DeleteSecret)
		return nil
	case cmd.DeleteApprovals != nil:
		for _, id := range cmd.DeleteApprovals {
			s.approvals.remove(id)
		}
		return nil
	case cmd.DeleteSandbox != nil:
		s.deleteSandbox(*cmd.DeleteSandbox)
		return nil
	case cmd.DeleteSnapshot != nil:
		return s.deleteSnapshot(*cmd.DeleteSnapshot)
	case cmd.DeleteKey != nil:
		return s.deleteKey(*cmd.DeleteKey)
	case cmd.DeleteRegistry != nil:
		return s.deleteRegistry(*cmd.DeleteRegistry)
	}
	s.broken = fmt.Errorf("log entry %d holds no command", entry.Index)
	return s.broken
}

func (s *state) Snapshot() (raft.FSMSnapshot, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.broken != nil {
		return nil, s.broken
	}
	return s.raftSnapshot(), nil
}

// raftSnapshot shares the records, which are never changed in place.
func (s *state) raftSnapshot() raftSnapshot {
	return raftSnapshot{
		Version:      s.version,
		Sandboxes:    s.sandboxes.stored(),
		Snapshots:    s.snapshots.stored(),
		Keys:         s.keys.stored(),
		Registries:   s.registries.stored(),
		SystemKeys:   s.systemKeys.stored(),
		Secrets:      s.secrets.stored(),
		Approvals:    s.approvals.stored(),
		Quotas:       s.quotas.stored(),
		Nodes:        s.nodes.stored(),
		Clusters:     s.clusters.stored(),
		Interpreters: s.interpreters.stored(),
		Reservations: s.reservations.stored(),
		Volumes:      s.volumes.stored(),
		Index:        s.index,
	}
}

// Restore also serves a node that has fallen so far behind that it is sent the whole state.
func (s *state) Restore(r io.ReadCloser) error {
	defer r.Close()
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	var snap raftSnapshot
	err = decode("its Raft snapshot", data, &snap)
	s.mu.Lock()
	if err != nil {
		s.broken = err
		s.mu.Unlock()
		return err
	}
	sandboxes, snapshots, approvals, nodes, interpreters := s.sandboxes, s.snapshots, s.approvals, s.nodes, s.interpreters
	volumes := s.volumes
	s.fill(snap)
	var changes []Change
	if s.watchers.any() {
		changes = slices.Concat(s.nodes.since(nodes), s.snapshots.since(snapshots), s.sandboxes.since(sandboxes),
			s.interpreters.since(interpreters), s.approvals.since(approvals), s.volumes.since(volumes))
	}
	s.mu.Unlock()
	s.watchers.skip(snap.Index, changes)
	return nil
}

func (s *state) fill(snap raftSnapshot) {
	s.sandboxes = tableOf(s, "sandbox", snap.Sandboxes)
	s.snapshots = tableOf(s, "snapshot", snap.Snapshots)
	s.keys = tableOf(s, "key", snap.Keys)
	s.registries = tableOf(s, "registry", snap.Registries)
	s.systemKeys = tableOf(s, "system key", snap.SystemKeys)
	s.secrets = tableOf(s, "secret", snap.Secrets)
	s.approvals = tableOf(s, "approval", snap.Approvals)
	s.quotas = tableOf(s, "quota", snap.Quotas)
	s.nodes = tableOf(s, "node", snap.Nodes)
	s.clusters = tableOf(s, "cluster", snap.Clusters)
	s.interpreters = tableOf(s, "interpreter", snap.Interpreters)
	s.reservations = tableOf(s, "reservation", snap.Reservations)
	s.volumes = tableOf(s, "volume", snap.Volumes)
	s.version = max(snap.Version, OldestWritten)
	s.index = snap.Index
	s.recount()
}

func tableOf[T record[T]](s *state, kind string, rows []T) *table[T] {
	t := newTable[T](kind, len(rows))
	for _, row := range rows {
		t.put(row)
	}
	t.changes = &s.changes
	return t
}

func (snap raftSnapshot) Persist(sink raft.SnapshotSink) error {
	// Raft closes or cancels the sink.
	return json.NewEncoder(sink).Encode(snap)
}

func (raftSnapshot) Release() {}
