package catalog

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/durable"
)

// Keys in the stable store. The first is Raft's own.
const (
	keyTerm = "CurrentTerm"
	keyNode = "WarrenNode"
)

// store is Raft's log, stable store and Raft snapshots. Its writes draw on the
// reserve when the disk is full.
type store struct {
	*raftboltdb.BoltStore
	snapshots raft.SnapshotStore
	reserve   *reserve
	// raftSnapshotBytes is the size of the Raft snapshot, and loggedBytes that of the entries after it.
	raftSnapshotBytes, loggedBytes atomic.Int64
	// lentBytes is what the reserve has freed for a Raft snapshot that is being written.
	lentBytes atomic.Int64
	// grown is signalled when entries have been added.
	grown chan struct{}

	stopped     context.Context
	stopWaiting context.CancelFunc
}

func openStore(dir string, logger hclog.Logger) (_ *store, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	s := &store{grown: make(chan struct{}, 1)}
	if s.reserve, err = openReserve(filepath.Join(dir, "reserve")); err != nil {
		return nil, err
	}
	s.stopped, s.stopWaiting = context.WithCancel(context.Background())
	err = s.reserve.spend(func() error { return s.open(dir, logger) })
	switch {
	case err == nil:
		return s, nil
	case errors.Is(err, bolterrors.ErrTimeout):
		err = warren.Errorf(warren.ErrConflict, "another node is using %s; stop it, or give this node its own --data-dir", dir)
	case isFull(err):
		err = errFull()
	default:
		err = fmt.Errorf("open the catalog in %s: %w", dir, err)
	}
	_ = s.Close()
	return nil, err
}

func (s *store) open(dir string, logger hclog.Logger) (err error) {
	if s.BoltStore == nil {
		s.BoltStore, err = raftboltdb.New(raftboltdb.Options{
			Path: filepath.Join(dir, "raft.db"),
			// The timeout is the wait for the file's lock.
			BoltOptions:             &bbolt.Options{Timeout: 100 * time.Millisecond},
			MsgpackUseNewTimeFormat: true,
		})
		if err != nil {
			return err
		}
	}
	// One Raft snapshot is kept: the log doesn't reach back to an older one.
	if s.snapshots, err = raft.NewFileSnapshotStoreWithLogger(dir, 1, logger); err != nil {
		return err
	}
	unfinished, _ := filepath.Glob(filepath.Join(dir, "snapshots", "*.tmp"))
	for _, path := range unfinished {
		_ = os.RemoveAll(path)
	}
	if err := durable.Sync(dir); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(dir))
}

func (s *store) Close() error {
	s.stopWaiting()
	err := s.reserve.close()
	if s.BoltStore != nil {
		err = errors.Join(err, s.BoltStore.Close())
	}
	return err
}

// nodeName settles the voter's name, as [Config.Node] says.
func (s *store) nodeName(want string, hostname func() (string, error)) (string, error) {
	stored, err := s.Get([]byte(keyNode))
	switch {
	case err == nil && want != "" && want != string(stored):
		return "", warren.Invalidf("name", "it belongs to node %q, not %q; start with --name %s, or use another --data-dir", stored, want, stored)
	case !errors.Is(err, raftboltdb.ErrKeyNotFound):
		return string(stored), err
	case want == "":
		if want, err = hostname(); err != nil {
			return "", err
		}
	}
	return want, s.reserve.spend(func() error { return s.BoltStore.Set([]byte(keyNode), []byte(want)) })
}

// used reports whether the store has ever been part of a cluster, even of one.
func (s *store) used() (bool, error) {
	last, logErr := s.LastIndex()
	raftSnapshots, err := s.snapshots.List()
	return last > 0 || len(raftSnapshots) > 0, errors.Join(logErr, err)
}

// bootstrap makes an empty store into a cluster of one.
func (s *store) bootstrap(conf *raft.Config, transport raft.Transport, self raft.Server) error {
	if used, err := s.used(); err != nil || used {
		return err
	}
	// A crash inside an earlier bootstrap leaves a term, which Raft takes for a cluster.
	if term, _ := s.GetUint64([]byte(keyTerm)); term == 1 {
		if err := s.SetUint64([]byte(keyTerm), 0); err != nil {
			return err
		}
	}
	return raft.BootstrapCluster(conf, s, s, s.snapshots, transport, raft.Configuration{Servers: []raft.Server{self}})
}

func (s *store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *store) StoreLogs(entries []*raft.Log) error {
	if err := s.reserve.spend(func() error { return s.BoltStore.StoreLogs(entries) }); err != nil {
		return err
	}
	for _, entry := range entries {
		s.loggedBytes.Add(entryBytes(entry))
	}
	select {
	case s.grown <- struct{}{}:
	default:
	}
	return nil
}

// entryBytes counts what Raft and bbolt store beside the command too.
func entryBytes(entry *raft.Log) int64 { return int64(len(entry.Data)) + 128 }

// measure finds the sizes of what an earlier process stored.
func (s *store) measure() error {
	raftSnapshots, err := s.snapshots.List()
	if err != nil {
		return err
	}
	last, err := s.LastIndex()
	if err != nil {
		return err
	}
	var compacted uint64
	if len(raftSnapshots) > 0 {
		compacted = raftSnapshots[0].Index
		s.raftSnapshotBytes.Store(raftSnapshots[0].Size)
	}
	for index := last; index > compacted; index-- {
		var entry raft.Log
		if err := s.GetLog(index, &entry); err != nil {
			// Raft says what is wrong with the log.
			break
		}
		s.loggedBytes.Add(entryBytes(&entry))
	}
	return nil
}

func (s *store) DeleteRange(first, last uint64) error {
	return s.reserve.spend(func() error { return s.BoltStore.DeleteRange(first, last) })
}

func (s *store) Set(key, value []byte) error {
	return s.insist(func() error { return s.BoltStore.Set(key, value) })
}

func (s *store) SetUint64(key []byte, value uint64) error {
	return s.insist(func() error { return s.BoltStore.SetUint64(key, value) })
}

// insist waits for disk space, because Raft panics if it can't store its term.
// A node that is stopping can drop the write: its transport is closed by then, so
// it promises nothing to anyone.
func (s *store) insist(write func() error) error {
	for {
		if err := s.reserve.spend(write); !isFull(err) {
			return err
		}
		select {
		case <-s.stopped.Done():
			return nil
		case <-time.After(100 * time.Millisecond):
		}
	}
}
