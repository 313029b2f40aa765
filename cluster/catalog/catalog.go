// Package catalog owns the cluster's replicated record of sandboxes, snapshots,
// keys, secrets and approvals. It is a Raft state machine, with one voter so far.
//
// Reads come from memory and return copies. A change returns once it is on disk
// and applied. The rules that span records, such as unique names, are enforced
// inside the state machine, so they hold under any concurrency.
//
// It is implementation, and no part of Warren's Go API.
package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/warren-sandbox/warren"
)

const (
	// leaderWait bounds how long a change waits for an election.
	leaderWait = 5 * time.Second
	// openWait bounds the first election and the replay of the log.
	openWait = time.Minute
	// The log is cut to keptEntries once compactAfter entries have been added.
	compactAfter = 1024
	keptEntries  = 128
)

// Config is what [Open] needs.
type Config struct {
	// Dir holds the catalog and nothing else.
	Dir string
	// Node names this voter. The first Open stores it, and later ones refuse
	// another. Empty means the stored name, or at first the host's.
	Node string
	Log  *slog.Logger
}

// Catalog is this node's copy of the record. It is safe for concurrent use.
type Catalog struct {
	node  string
	state *state
	store *store
	raft  *raft.Raft
}

// Open returns once this node is the leader and has applied the whole log.
func Open(ctx context.Context, cfg Config) (_ *Catalog, err error) {
	log := cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Error, Output: raftLog{log}, DisableTime: true})
	c := &Catalog{state: newState()}
	if c.store, err = openStore(cfg.Dir, logger); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = c.Close()
			err = fmt.Errorf("open the catalog in %s: %w", cfg.Dir, cmp.Or(c.state.unreadable(), err))
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, openWait)
	defer cancel()
	defer context.AfterFunc(ctx, c.store.stopWaiting)()

	if c.node, err = c.store.nodeName(cfg.Node, os.Hostname); err != nil {
		return nil, err
	}
	if err := c.startRaft(logger); err != nil {
		return nil, err
	}
	if err := c.submit(ctx, openWait, c.barrier); err != nil {
		return nil, err
	}
	if err := c.state.unreadable(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Catalog) startRaft(logger hclog.Logger) error {
	conf := raft.DefaultConfig()
	conf.LocalID = raft.ServerID(c.node)
	conf.Logger = logger
	conf.BatchApplyCh = true
	conf.NoLegacyTelemetry = true
	conf.SnapshotInterval = 15 * time.Second
	conf.SnapshotThreshold = compactAfter
	conf.TrailingLogs = keptEntries
	conf.ElectionTimeout = 2 * time.Second
	conf.HeartbeatTimeout = 2 * time.Second
	address, transport := raft.NewInmemTransport(raft.ServerAddress(c.node))

	if err := c.store.bootstrap(conf, transport, raft.Server{ID: conf.LocalID, Address: address}); err != nil {
		return err
	}
	r, err := raft.NewRaft(conf, c.state, c.store, c.store, c.store.snapshots, transport)
	if err != nil {
		return err
	}
	c.raft = r
	// Lowering the heartbeat timeout makes a follower look for its leader at
	// once. That elects a lone voter in milliseconds, without the short timers
	// that would keep an idle node awake.
	reload := r.ReloadableConfig()
	reload.HeartbeatTimeout = time.Second
	return r.ReloadConfig(reload)
}

// Close stops the voter and releases the directory.
func (c *Catalog) Close() error {
	c.store.stopWaiting()
	var err error
	if c.raft != nil {
		err = c.raft.Shutdown().Error()
	}
	return errors.Join(err, c.store.Close())
}

// Node returns this voter's name, which never changes.
func (c *Catalog) Node() string { return c.node }

// Barrier is a quorum read: once it returns nil, reads show every earlier change.
func (c *Catalog) Barrier(ctx context.Context) error { return c.submit(ctx, leaderWait, c.barrier) }

func (c *Catalog) barrier() raft.Future { return c.raft.Barrier(leaderWait) }

// Room returns [warren.ErrNoCapacity] while the disk is so full that the catalog
// lives on its reserve. Creates check it themselves. Check it before any other
// change that does nothing to free space.
func (c *Catalog) Room() error { return c.store.reserve.fill(reserveBytes) }

// propose commits cmd and returns the state machine's verdict.
func (c *Catalog) propose(ctx context.Context, cmd command) error {
	cmd.Version = formatVersion
	data, err := json.Marshal(cmd)
	if err != nil {
		return err
	}
	// Refusing here keeps a write that can't succeed from unseating the leader.
	if err := c.store.reserve.fill(reserveStep); err != nil {
		return err
	}
	var applied raft.ApplyFuture
	err = c.submit(ctx, leaderWait, func() raft.Future {
		applied = c.raft.Apply(data, leaderWait)
		return applied
	})
	if err != nil {
		return err
	}
	verdict, _ := applied.Response().(error)
	return verdict
}

// submit hands an entry to the leader, waiting up to wait for one. After that
// ctx no longer counts, so that the caller always learns the outcome.
func (c *Catalog) submit(ctx context.Context, wait time.Duration, send func() raft.Future) error {
	deadline := time.Now().Add(wait)
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := raft.ErrNotLeader
		if state := c.raft.State(); state == raft.Shutdown {
			err = raft.ErrRaftShutdown
		} else if state == raft.Leader {
			err = c.await(send())
		}
		switch {
		case err == nil:
			return nil
		case isFull(err):
			return errFull()
		case !errors.Is(err, raft.ErrNotLeader) || time.Now().After(deadline):
			return warren.Errorf(warren.ErrUnavailable, "the catalog can't take changes: %w", err)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// await returns a future's error. Raft never answers some futures that are
// queued when it shuts down.
func (c *Catalog) await(f raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- f.Error() }()
	select {
	case err := <-done:
		return err
	case <-c.store.stopped.Done():
		return raft.ErrRaftShutdown
	}
}

// raftLog passes Raft's error lines on.
type raftLog struct{ log *slog.Logger }

func (l raftLog) Write(line []byte) (int, error) {
	l.log.Error("raft", "detail", strings.TrimSpace(strings.TrimPrefix(string(line), "[ERROR]")))
	return len(line), nil
}
