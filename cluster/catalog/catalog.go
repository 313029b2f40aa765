// Package catalog owns the cluster's replicated record of nodes, sandboxes, snapshots,
// keys, secrets and approvals. It is a Raft state machine.
//
// Reads come from this node's memory and return copies. After [Catalog.Sync] they show
// every change that was acknowledged before it. A change goes through the leader, and
// returns once this node has applied it. The rules that span records, such as unique
// names, are enforced inside the state machine, so they hold under any concurrency.
//
// It is implementation, and no part of Warren's Go API.
package catalog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"golang.org/x/time/rate"

	"github.com/warren-sandbox/warren"
)

const (
	// openWait bounds a lone node's first election and the replay of its log.
	openWait = time.Minute
	// heartbeat is how long a follower hears nothing before it stands for election.
	heartbeat = 750 * time.Millisecond
	// The log is cut to keptEntries once compactAfter entries have been added. A cluster
	// keeps more, so that a node which restarts needn't be sent the whole state.
	compactAfter   = 1024
	keptEntries    = 128
	clusterEntries = 8192
)

var errClosed = warren.Errorf(warren.ErrUnavailable, "the node is shutting down")

// Config is what [Open] needs.
type Config struct {
	// Dir holds the catalog and nothing else.
	Dir string
	// Node names this node. The first Open stores it, and later ones refuse
	// another. Empty means the stored name, or at first the host's.
	Node string
	// Transport returns what reaches other nodes by their names, given this one's. Nil reaches none.
	Transport func(node string, log hclog.Logger) raft.Transport
	// Ask hands a request to another node's [Catalog.Answer]. Its error is a
	// [warren.ErrUnavailable] only if the request was surely not delivered.
	Ask func(ctx context.Context, node string, r Request) (Answer, error)
	// Reads returns the newest version of the catalog that another node reads, or zero if that node doesn't answer.
	Reads func(node string) int
	// LowOnReserve names another node that says [Catalog.LowOnReserve] of itself, or returns "".
	LowOnReserve func() string
	// MinFreeDisk is what the operator wants left free on the disk that Dir is on.
	MinFreeDisk int64
	// Joining has an empty catalog wait for a leader, where it would start a cluster of one.
	Joining bool
	Log     *slog.Logger
}

// Catalog is this node's copy of the record. It is safe for concurrent use.
type Catalog struct {
	cfg       Config
	node      string
	state     *state
	store     *store
	transport raft.Transport
	raft      *raft.Raft

	// patience lasts until [Catalog.GiveUp].
	patience context.Context
	giveUp   context.CancelFunc
	// leadership is that of the leader that this node knows now.
	leadership atomic.Pointer[leadership]
	// settled is the last term in which this node, as the leader, applied all that came before.
	settled                atomic.Uint64
	reads, confirms, nudge rounds
	taken                  takenProposals
	room                   room
	holds                  holds
}

// Open returns a lone node's catalog once it has applied the whole log, and raised it to
// [FormatVersion]. Any other may be far behind until [Catalog.Barrier] succeeds.
func Open(ctx context.Context, cfg Config) (_ *Catalog, err error) {
	log := cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Error, Output: &raftLog{log: log, pace: rate.NewLimiter(0.1, 5)}, DisableTime: true})
	c := &Catalog{cfg: cfg, state: newState()}
	if c.store, err = openStore(cfg.Dir, logger); err != nil {
		return nil, err
	}
	c.patience, c.giveUp = context.WithCancel(c.store.stopped)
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
	if err := c.store.measure(); err != nil {
		return nil, err
	}
	if err := c.startRaft(logger); err != nil {
		return nil, err
	}
	c.room.workers.Go(c.keepRoom)
	for c.alone() {
		if err = c.Barrier(ctx); !errors.Is(err, ErrNoQuorum) {
			break
		}
	}
	if err := cmp.Or(err, c.state.unreadable()); err != nil {
		return nil, err
	}
	if c.alone() {
		if err := c.raiseAlone(ctx); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *Catalog) startRaft(logger hclog.Logger) error {
	conf := raft.DefaultConfig()
	conf.LocalID = raft.ServerID(c.node)
	conf.Logger = logger
	conf.BatchApplyCh = true
	conf.NoLegacyTelemetry = true
	conf.ShutdownOnRemove = false
	conf.SnapshotInterval = 15 * time.Second
	conf.SnapshotThreshold = compactAfter
	conf.TrailingLogs = keptEntries
	conf.CommitTimeout = 100 * time.Millisecond
	conf.ElectionTimeout = 2 * time.Second
	conf.HeartbeatTimeout = 2 * time.Second

	if c.cfg.Transport != nil {
		c.transport = c.cfg.Transport(c.node, logger)
	} else {
		_, c.transport = raft.NewInmemTransport(raft.ServerAddress(c.node))
	}
	if !c.cfg.Joining {
		if err := c.store.bootstrap(conf, c.transport, server(c.node)); err != nil {
			return err
		}
	}
	logs, err := raft.NewLogCache(512, c.store)
	if err != nil {
		return err
	}
	r, err := raft.NewRaft(conf, c.state, logs, c.store, raftSnapshotStore{c.store.snapshots, c}, c.transport)
	if err != nil {
		return err
	}
	c.raft = r
	c.followLeaders()

	// Lowering the heartbeat timeout makes a follower look for its leader at
	// once. That elects a lone voter in milliseconds.
	reload := r.ReloadableConfig()
	reload.HeartbeatTimeout, reload.ElectionTimeout = heartbeat, heartbeat
	return r.ReloadConfig(reload)
}

// Compact writes a Raft snapshot now, as is otherwise done once the log has grown.
func (c *Catalog) Compact() error { return c.await(c.raft.Snapshot()) }

// Close stops this node's part, and releases the directory.
func (c *Catalog) Close() error {
	if closer, ok := c.transport.(raft.WithClose); ok {
		_ = closer.Close()
	}
	c.store.stopWaiting()
	var err error
	if c.raft != nil {
		err = c.raft.Shutdown().Error()
	}
	c.room.workers.Wait()
	return errors.Join(err, c.store.Close())
}

// Self returns this node's name, which never changes.
func (c *Catalog) Self() string { return c.node }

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

// raftLog passes Raft's error lines on. It has many each second for a node that is down.
type raftLog struct {
	log  *slog.Logger
	pace *rate.Limiter
}

func (l *raftLog) Write(line []byte) (int, error) {
	if !bytes.Contains(line, []byte(net.ErrClosed.Error())) && l.pace.Allow() {
		l.log.Error("raft", "detail", strings.TrimSpace(strings.TrimPrefix(string(line), "[ERROR]")))
	}
	return len(line), nil
}
