package catalog

import (
	"time"

	"github.com/hashicorp/raft"
)

const (
	// Raft cuts the log by its count of entries. It is also cut once it has
	// compactAfterBytes and is larger than the Raft snapshot, or on a full disk once it has fullLogBytes.
	compactAfterBytes = 8 << 20
	fullLogBytes      = 1 << 20
	// fullLogEntries are kept on a full disk, for a follower that is a step behind.
	fullLogEntries = 2
	// compactRetry is the pause after a Raft snapshot has failed.
	compactRetry = time.Second
)

// KeepLongerLog suits the log to a node that has others.
func (c *Catalog) KeepLongerLog() error {
	c.room.compacting.Lock()
	defer c.room.compacting.Unlock()
	reload := c.raft.ReloadableConfig()
	reload.TrailingLogs, reload.SnapshotThreshold = clusterEntries, clusterEntries
	return c.raft.ReloadConfig(reload)
}

// keepRoom makes room as the log grows, on followers too.
func (c *Catalog) keepRoom() {
	for {
		select {
		case <-c.store.grown:
			c.makeRoom()
		case <-c.store.stopped.Done():
			return
		}
	}
}

// makeRoom tops the reserve up, and cuts the log if that is due.
func (c *Catalog) makeRoom() {
	c.room.compacting.Lock()
	defer c.room.compacting.Unlock()
	defer c.noteRecovery()
	c.store.reserve.refill(c.reserveBytes())
	full := c.Room() != nil
	limit := max(compactAfterBytes, c.store.raftSnapshotBytes.Load())
	if full {
		limit = fullLogBytes
	}
	if c.store.loggedBytes.Load() < limit || time.Since(c.room.failedAt) < compactRetry {
		return
	}
	if full {
		usual := c.raft.ReloadableConfig()
		short := usual
		short.TrailingLogs = fullLogEntries
		_ = c.raft.ReloadConfig(short)
		defer func() { _ = c.raft.ReloadConfig(usual) }()
	}
	// Raft logs the cause.
	if c.Compact() != nil {
		c.room.failedAt = time.Now()
	}
}

// raftSnapshotStore has Raft snapshots draw on the reserve when the disk is full.
type raftSnapshotStore struct {
	raft.SnapshotStore
	catalog *Catalog
}

func (s raftSnapshotStore) Create(
	version raft.SnapshotVersion, index, term uint64, voters raft.Configuration, votersIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	st := s.catalog.store
	before := st.reserve.bytes()
	sink := &raftSnapshotSink{catalog: s.catalog, replaces: st.loggedBytes.Load()}
	needed := s.catalog.nextRaftSnapshotBytes()
	// The loan is counted before it is made, so that the reserve never seems to have lost it.
	st.lentBytes.Store(needed)
	sink.returnRoom = st.reserve.lend(needed, urgentReserve/2)
	st.lentBytes.Store(max(before-st.reserve.bytes(), 0))
	var err error
	sink.SnapshotSink, err = s.SnapshotStore.Create(version, index, term, voters, votersIndex, transport)
	if err != nil {
		sink.restoreReserve()
		return nil, err
	}
	return sink, nil
}

// raftSnapshotSink measures a Raft snapshot, and gives the reserve the room of the one that it replaces.
type raftSnapshotSink struct {
	raft.SnapshotSink
	catalog *Catalog
	// replaces is how many bytes of the log it stands for.
	replaces, written int64
	returnRoom        func()
}

func (s *raftSnapshotSink) Write(p []byte) (int, error) {
	n, err := s.SnapshotSink.Write(p)
	s.written += int64(n)
	return n, err
}

func (s *raftSnapshotSink) Close() error {
	defer s.restoreReserve()
	if err := s.SnapshotSink.Close(); err != nil {
		return err
	}
	st := s.catalog.store
	// Two Raft snapshots can overlap, when one comes from the leader.
	st.loggedBytes.Add(-min(s.replaces, st.loggedBytes.Load()))
	// This comes second, so that the entries are never counted twice.
	st.raftSnapshotBytes.Store(s.written)
	return nil
}

func (s *raftSnapshotSink) Cancel() error {
	defer s.restoreReserve()
	return s.SnapshotSink.Cancel()
}

func (s *raftSnapshotSink) restoreReserve() {
	s.returnRoom()
	c := s.catalog
	wanted := c.reserveBytes()
	c.store.reserve.shrink(roundUp(wanted + c.room.claimed.Load()))
	c.store.reserve.refill(wanted)
	c.store.lentBytes.Store(0)
}
