package catalog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/google/uuid"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/warren-sandbox/warren/internal/durable"
)

// Export returns the whole state, for [Rebuild].
func (c *Catalog) Export() ([]byte, error) {
	snap, err := c.state.Snapshot()
	if err != nil {
		return nil, err
	}
	return json.Marshal(snap)
}

// Salvage is [Catalog.Export] for the catalog of a node that is not running, whose name it
// also returns. It includes the changes in its log that a quorum may never have confirmed.
func Salvage(dir string) (exported []byte, node string, err error) {
	st, err := openStore(dir, hclog.NewNullLogger())
	if err != nil {
		return nil, "", err
	}
	defer st.Close()
	if used, err := st.used(); err != nil || !used {
		return nil, "", cmp.Or(err, fmt.Errorf("the catalog in %s is empty", dir))
	}
	if node, err = st.nodeName("", os.Hostname); err != nil {
		return nil, "", err
	}
	s := newState()
	if err := st.replay(s); err != nil {
		return nil, "", fmt.Errorf("read the catalog in %s: %w", dir, err)
	}
	exported, err = json.Marshal(s.raftSnapshot())
	return exported, node, err
}

func (st *store) replay(s *state) error {
	raftSnapshots, err := st.snapshots.List()
	if err != nil {
		return err
	}
	last, err := st.LastIndex()
	if err != nil {
		return err
	}
	var index uint64
	if len(raftSnapshots) > 0 {
		_, r, err := st.snapshots.Open(raftSnapshots[0].ID)
		if err != nil {
			return err
		}
		if err := s.Restore(r); err != nil {
			return err
		}
		index = raftSnapshots[0].Index
	}
	for index++; index <= last; index++ {
		var entry raft.Log
		if err := st.GetLog(index, &entry); err != nil {
			return err
		} else if entry.Type == raft.LogCommand {
			s.Apply(&entry)
		}
	}
	return s.unreadable()
}

// Rebuild makes dir, which must not exist, the catalog of a cluster of one that has an
// exported state. It is of a new generation, which every other node has yet to join.
func Rebuild(dir, node string, exported []byte) (Cluster, error) {
	s := newState()
	if err := s.Restore(io.NopCloser(bytes.NewReader(exported))); err != nil {
		return Cluster{}, err
	}
	// A Raft snapshot of an earlier format has no index, and the log must go on from above every revision.
	snap := s.raftSnapshot()
	snap.Index = 1 + max(snap.Index, s.sandboxes.newest(), s.snapshots.newest(), s.keys.newest(), s.registries.newest(),
		s.systemKeys.newest(), s.approvals.newest(), s.volumes.newest())
	// The clock puts it above any generation that has been made since that state.
	old := s.clusters.rows[theCluster]
	generation := max(old.Generation+1, int(time.Now().UnixMilli()))
	snap.Clusters = []Cluster{{ID: cmp.Or(old.ID, uuid.NewString()), Generation: generation, Revision: snap.Index}}
	for i := range snap.Nodes {
		n := &snap.Nodes[i]
		n.Key = ""
		n.Unchecked = true
		n.Lost = n.Name != node
		n.Removed = n.Removed && n.Name != node
	}
	for i := range snap.Interpreters {
		snap.Interpreters[i].RestoredFromBackup = true
	}
	return snap.Clusters[0], write(dir, node, snap)
}

func write(dir, node string, snap raftSnapshot) error {
	staged := dir + ".new"
	if err := os.RemoveAll(staged); err != nil {
		return err
	}
	st, err := openStore(staged, hclog.NewNullLogger())
	if err != nil {
		return err
	}
	beginErr := st.begin(node, snap)
	closeErr := st.Close()
	if err := errors.Join(beginErr, closeErr); err != nil {
		removeErr := os.RemoveAll(staged)
		return errors.Join(err, removeErr)
	}
	return durable.Rename(staged, dir)
}

// begin gives an empty store a Raft snapshot, with one voter.
func (st *store) begin(node string, snap raftSnapshot) error {
	const term = 2
	if _, err := st.nodeName(node, os.Hostname); err != nil {
		return err
	}
	_, transport := raft.NewInmemTransport(raft.ServerAddress(node))
	voters := raft.Configuration{Servers: []raft.Server{server(node)}}
	sink, err := st.snapshots.Create(raft.SnapshotVersionMax, snap.Index, term, voters, snap.Index, transport)
	if err != nil {
		return err
	}
	if err := snap.Persist(sink); err != nil {
		_ = sink.Cancel()
		return err
	}
	if err := sink.Close(); err != nil {
		return err
	}
	return st.BoltStore.SetUint64([]byte(keyTerm), term)
}

func (t *table[T]) newest() (revision uint64) {
	for _, row := range t.rows {
		revision = max(revision, row.revision())
	}
	return revision
}

// NodeIn names the node that a catalog belongs to, if any. It returns [warren.ErrConflict] while that is running.
func NodeIn(dir string) (string, error) {
	st, err := openStore(dir, hclog.NewNullLogger())
	if err != nil {
		return "", err
	}
	defer st.Close()
	name, _ := st.Get([]byte(keyNode))
	return string(name), nil
}
