// Package control holds Warren's operations, and decides who may do them.
//
// It is implementation, and no part of Warren's Go API.
package control

import (
	"context"
	"io"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/control/script"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/fault"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/blueprint"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/sandbox"
)

// Node is where sandboxes run and snapshots are built.
type Node interface {
	Fits(warren.Shape) error
	Room(warren.Shape) error
	DiskRoom(bytes int64) error
	Storage() (warren.Storage, error)
	Replicated() (sent, received int64)
	Usage(sandbox.Record) (_ warren.SandboxUsage, running bool)

	Create(context.Context, sandbox.Record) (sandbox.Record, error)
	Fork(ctx context.Context, parent sandbox.Record, count int, child func(parent sandbox.Record) sandbox.Record) ([]sandbox.Record, error)
	Move(ctx context.Context, id, to string) error
	Start(ctx context.Context, id string, dropMemory bool) error
	Stop(ctx context.Context, id string, dropMemory bool) error
	Pause(ctx context.Context, id string) error
	Restore(ctx context.Context, id string, plan reconcile.RestorePlan) error
	Delete(ctx context.Context, id string) error
	GiveOrder(id string, order sandbox.Order) error
	Orders(id string) sandbox.Orders
	CommitOrders(ctx context.Context, id string) error
	Wait(ctx context.Context, id string) (sandbox.Record, error)
	Stopped(ctx context.Context, id string, epoch uint64) (sandbox.Record, error)
	Use(ctx context.Context, id string) (agent *client.Client, release func(), err error)
	Console(id string, offset int64) (data []byte, next int64, err error)

	LoadImage(ctx context.Context, src node.ImageSource, progress func(string)) (image images.Image, release func(), err error)
	HoldImage(id string) (release func(), err error)
	Check(ctx context.Context, snapshot catalog.Snapshot, memory bool) error
	// Outdated reports whether a snapshot's memory is on a hypervisor or a device that the node has moved on from.
	Outdated(catalog.Snapshot) bool
	Prepare(context.Context, catalog.Snapshot, warren.Shape) error
	PrepareFor(ctx context.Context, user string, snapshot catalog.Snapshot, shape warren.Shape) error
	Capture(ctx context.Context, id string, memory bool) (*capture.Capture, sandbox.Record, error)
	Keep(ctx context.Context, s *catalog.Snapshot, c *capture.Capture, commit func() error) error
	Collect()

	PlanBlueprint(spec warren.BlueprintSpec, files io.Reader) (*blueprint.Plan, error)
	BuildBlueprint(context.Context, *blueprint.Plan, blueprint.Job) (*capture.Capture, error)
	Warm(snapshotID string) int
}

var errClosing = warren.Errorf(warren.ErrUnavailable, "the node is shutting down")

// Config is what the operations work on.
type Config struct {
	Catalog      *catalog.Catalog
	Cluster      *cluster.Cluster
	Node         Node
	EgressPolicy *outbound.EgressPolicy
	// Dir is the data directory, for the keys that stay out of the catalog.
	Dir string
	// Engine is where the interpreters' engine is, if the node has it.
	Engine string
	// Default is the shape of a sandbox that asks for none.
	Default warren.Shape
	// DefaultIdleTTL and DefaultDeleteAfter are the timers of what asks for none. Zero means never.
	DefaultIdleTTL, DefaultDeleteAfter time.Duration
	Log                                *slog.Logger
	// Faults is called at each fault point. It is nil except in tests.
	Faults fault.Hook
}

// Control does operations for callers.
type Control struct {
	cfg     Config
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	node    Node
	gate    *outbound.EgressPolicy
	sealer  *seal.Sealer
	scripts *script.Service

	// ctx lasts as long as background work may.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// visits holds the requests that are inside this node's sandboxes.
	visits  visits
	tokens  checkedTokens
	endings endings
	unwatch []func()
	// offer stands for the default snapshot that this node would make.
	offer atomic.Pointer[string]
	// applying holds the user and name of each blueprint that is being built.
	applying sync.Map
	// revoking holds the ids of the keys whose revocations wait for a quorum.
	revoking sync.Map

	mu     sync.Mutex
	builds map[string]*build
	// unready is why creates from the default snapshot don't work yet.
	unready error
}

// Caller is who asks for an operation.
type Caller struct {
	User string
	Role warren.Role
	// NoApprove is that of the key.
	NoApprove bool
	// KeyID is empty for what the node does in a user's name.
	KeyID string
}

func (c Caller) admin() bool { return c.Role == warren.RoleAdmin }

// New makes what a first start needs, and resumes the builds that a restart cut short.
func New(ctx context.Context, cfg Config) (_ *Control, err error) {
	c := &Control{cfg: cfg, catalog: cfg.Catalog, cluster: cfg.Cluster, node: cfg.Node, gate: cfg.EgressPolicy, builds: map[string]*build{}}
	if c.cfg.Default, err = c.checkShape(cfg.Default); err != nil {
		return nil, warren.Errorf(warren.ErrInvalid, "the default shape can't be used: %w; see --default-vcpus, --default-memory and --default-disk", err)
	}
	if c.sealer, err = seal.Open(filepath.Join(cfg.Dir, outbound.SealKeyFile)); err != nil {
		return nil, err
	}
	if err := c.ensureAdminKey(ctx); err != nil {
		return nil, err
	}
	c.ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	c.unwatch = []func(){c.catalog.Watch(c.changed), c.cluster.WatchLease(c.reviewVisits), c.endings.watch(c.catalog)}
	c.cluster.Handle(callCreate, peer.Handler(c.createForPeer))
	c.cluster.Handle(callEvents, peer.Handler(c.eventsHere))
	c.cluster.Handle(callStorage, peer.Handler(func(context.Context, struct{}) (warren.Storage, error) { return c.node.Storage() }))
	c.cluster.Handle(callUsage, peer.Handler(c.usageHere))
	c.cluster.Handle(callPrefetch, peer.Handler(c.prefetchHere))
	c.cluster.Handle(callScripted, peer.Handler(scripted{c}.here))
	c.scripts = script.New(script.Config{
		Cluster: c.cluster, Gate: c.gate, Sandboxes: scripted{c}, Room: c.node.DiskRoom, Dir: cfg.Dir, Engine: cfg.Engine, Log: cfg.Log,
		Faults: cfg.Faults,
	})
	c.scripts.Start()
	c.cluster.Advance(membership.Serving)
	c.offerDefault(ctx)
	for _, snapshot := range append(c.catalog.SnapshotsBuilding(""), c.catalog.SnapshotsBuilding(c.catalog.Self())...) {
		c.startBuild(snapshot.ID)
	}
	c.node.Collect()
	return c, nil
}

// changed follows what is done through other nodes.
func (c *Control) changed(change catalog.Change) {
	if before, after, ok := catalog.Sides[sandbox.Record](change); ok && after.ID != "" && before.Node != after.Node {
		c.reviewVisitsTo(after.ID)
	} else if before, after, ok := catalog.Sides[catalog.Snapshot](change); ok && after.ID == "" && before.Builder == c.catalog.Self() {
		go c.cancelBuild(before.ID)
	}
}

// Logins returns what finds the registry login that a snapshot names. A node needs
// it before there is a [Control].
func Logins(cat *catalog.Catalog, dir string) (func(catalog.Snapshot) (*images.Credentials, error), error) {
	sealer, err := seal.Open(filepath.Join(dir, outbound.SealKeyFile))
	return (&Control{catalog: cat, sealer: sealer}).loginFor, err
}

// Close ends the background work. The next start takes it up again.
func (c *Control) Close() {
	c.scripts.Close()
	for _, stop := range c.unwatch {
		stop()
	}
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.workers.Wait()
}

// Ready returns nil once the default template is built, and while the node can follow the catalog.
func (c *Control) Ready() error {
	if err := c.catalog.Unreadable(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unready != nil {
		return warren.Errorf(warren.ErrUnavailable, "%w", c.unready)
	}
	return nil
}

// Sync has later reads show every change that any node has acknowledged. Without a quorum it fails, and they may be behind.
func (c *Control) Sync(ctx context.Context) error { return c.cluster.Sync(ctx) }

// Replicated counts the bytes of copies that this node has sent and received.
func (c *Control) Replicated() (sent, received int64) { return c.node.Replicated() }

// Census counts this node's sandboxes by status.
func (c *Control) Census() map[warren.SandboxStatus]int {
	counts := map[warren.SandboxStatus]int{}
	for _, sb := range c.catalog.SandboxesOn(c.catalog.Self()) {
		counts[sandbox.Status(sb, sandbox.OwnerAnswers)]++
	}
	return counts
}
