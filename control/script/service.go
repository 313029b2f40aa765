// Package script serves interpreters. Between steps one is only a record and a file.
//
// A step goes: run the script in a worker, from the last state to the next; write that here and on
// other nodes; commit it, together with the calls that are about to be made; and only then make them.
// The commit is a compare-and-set, so of two nodes that take the same step only one has effects.
//
// It is implementation, and no part of Warren's Go API.
package script

import (
	"context"
	"log/slog"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/internal/fault"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/replica"
	"github.com/warren-sandbox/warren/node/worker"
)

// Config is what the service works with.
type Config struct {
	Cluster   *cluster.Cluster
	Egress    *outbound.EgressPolicy
	Sandboxes Sandboxes
	// Dir is the data directory, and Engine the path of the engine.
	Dir, Engine string
	// Room refuses a write of that many bytes that would take too much of the node's disk. Nil refuses none.
	Room func(bytes int64) error
	Log  *slog.Logger
	// Faults is called at each fault point. It is nil except in tests.
	Faults fault.Hook
}

// Service runs the interpreters that this node owns, and holds copies of others' states.
// It leaves it to its caller to say who may do what. It is safe for concurrent use.
type Service struct {
	Config
	catalog *catalog.Catalog
	self    string
	store   store
	began   time.Time
	workers *worker.Pool
	budget  budget
	// replicator keeps the copies of the states.
	replicator *replica.Replicator
	// stranded has the ids whose states should have been quarantined at the start. They are never collected.
	stranded []string

	ctx     context.Context
	cancel  context.CancelFunc
	work    sync.WaitGroup
	unwatch func()
	// sweepDue asks for a sweep.
	sweepDue chan struct{}

	mu sync.Mutex
	// runs has the interpreters that something is being done for.
	runs map[string]*run
}

// New returns a service that does nothing until it is started.
func New(cfg Config) *Service {
	s := &Service{
		Config: cfg, catalog: cfg.Cluster.Catalog, self: cfg.Cluster.Catalog.Self(),
		store: store{dir: filepath.Join(cfg.Dir, node.InterpretersDir), room: cfg.Room},
		began: time.Now(), sweepDue: make(chan struct{}, 1), runs: map[string]*run{}, budget: budget{byUser: map[string]int{}},
	}
	s.workers = worker.New(worker.Config{
		Engine: cfg.Engine, Dir: filepath.Join(cfg.Dir, "workers"),
		Size: max(16, 2*runtime.NumCPU()), Grace: 20 * time.Second, Linger: time.Minute,
	})
	s.replicator = replica.NewReplicator(cfg.Cluster, &stateKind{Service: s}, cfg.Log)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Start takes up what a restart cut short.
func (s *Service) Start() {
	s.quarantine()
	s.unwatch = s.catalog.Watch(s.changed)
	s.Cluster.Handle(callAct, peer.Handler(s.actForPeer))
	s.Cluster.Handle(callCopy, peer.Handler(s.copyForPeer))
	s.Cluster.Handle(callGet, peer.StreamHandler(s.getForPeer))
	s.background(s.keepSweeping)
	s.background(func() { s.replicator.Run(s.ctx) })
}

// Close cuts short the calls that are being made, whose outcomes are then unknown.
func (s *Service) Close() {
	s.unwatch()
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.work.Wait()
	s.workers.Close()
}

// background runs work, unless the service is closing.
func (s *Service) background(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.work.Go(work)
	}
}

func (s *Service) changed(change catalog.Change) {
	if before, after, ok := catalog.Sides[catalog.Interpreter](change); ok {
		s.interpreterChanged(before, after)
	}
	if before, after, ok := catalog.Sides[catalog.Approval](change); ok && before.InterpreterID != "" && before.Status != after.Status {
		s.kick(before.InterpreterID)
	}
	if _, _, ok := catalog.Sides[catalog.Node](change); ok {
		s.requestSweep()
	}
}

func (s *Service) interpreterChanged(before, after catalog.Interpreter) {
	created := before.ID == ""
	switch {
	case before.Node == s.self && after.Node != s.self:
		s.endRun(before.ID)
	case created && busy(after), !created && before.Node != s.self && after.Node == s.self:
		s.kick(after.ID)
	}
	if !created && before.State != after.State {
		s.background(func() { s.store.dropBefore(before.ID, after) })
	}
	// Most steps leave the right number of copies, and need no pass.
	if s.ownsOrHolds(after) && (before.Node != after.Node || len(after.Holders) != s.catalog.Replicas(false)) {
		s.replicator.Enqueue(after.ID)
	}
}

// busy reports whether an interpreter may have something to do that no request will ask for.
func busy(i catalog.Interpreter) bool { return len(i.Started)+len(i.Held) > 0 || i.RestoredFromBackup }
