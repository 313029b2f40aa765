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
	cp, err := c.state.Snapshot()
	if err != nil {
		return nil, err
	}
	return json.Marshal(cp)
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
	exported, err = json.Marshal(s.checkpoint())
	return exported, node, err
}

func (st *store) replay(s *state) error {
	checkpoints, listErr := st.snapshots.List()
	last, err := st.LastIndex()
	if err := cmp.Or(listErr, err); err != nil {
		return err
	}
	var index uint64
	if len(checkpoints) > 0 {
		_, r, err := st.snapshots.Open(checkpoints[0].ID)
		if err == nil {
			err = s.Restore(r)
		}
		if index = checkpoints[0].Index; err != nil {
			return err
		}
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
	// A checkpoint of an earlier format has no index, and the log must go on from above every revision.
	cp := s.checkpoint()
	cp.Index = 1 + max(cp.Index, s.sandboxes.newest(), s.snapshots.newest(), s.keys.newest(), s.registries.newest(), s.systemKeys.newest(), s.approvals.newest())
	// The clock puts it above any generation that has been made since that state.
	old := s.clusters.rows[theCluster]
	cp.Clusters = []Cluster{{ID: cmp.Or(old.ID, uuid.NewString()), Generation: max(old.Generation+1, int(time.Now().UnixMilli())), Revision: cp.Index}}
	for i := range cp.Nodes {
		n := &cp.Nodes[i]
		n.Key, n.Unchecked, n.Lost, n.Removed = "", true, n.Name != node, n.Removed && n.Name != node
	}
	for i := range cp.Interpreters {
		cp.Interpreters[i].Rewound = true
	}
	return cp.Clusters[0], write(dir, node, cp)
}

func write(dir, node string, cp checkpoint) error {
	staged := dir + ".new"
	if err := os.RemoveAll(staged); err != nil {
		return err
	}
	st, err := openStore(staged, hclog.NewNullLogger())
	if err != nil {
		return err
	}
	if err := errors.Join(st.begin(node, cp), st.Close()); err != nil {
		return errors.Join(err, os.RemoveAll(staged))
	}
	return durable.Rename(staged, dir)
}

// begin gives an empty store a checkpoint, with one voter.
func (st *store) begin(node string, cp checkpoint) error {
	const term = 2
	if _, err := st.nodeName(node, os.Hostname); err != nil {
		return err
	}
	_, transport := raft.NewInmemTransport(raft.ServerAddress(node))
	sink, err := st.snapshots.Create(raft.SnapshotVersionMax, cp.Index, term, raft.Configuration{Servers: []raft.Server{server(node)}}, cp.Index, transport)
	if err != nil {
		return err
	}
	return errors.Join(cp.Persist(sink), sink.Close(), st.BoltStore.SetUint64([]byte(keyTerm), term))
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
