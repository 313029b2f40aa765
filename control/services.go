package control

import (
	"context"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/control/script"
	"github.com/warren-sandbox/warren/internal/fault"
)

// Node is all that the services together need of the node. No service holds it whole.
type Node interface {
	blueprintNode
	buildNode
	captureNode
	defaultSnapshotNode
	downloadNode
	forkNode
	guestNode
	imageBuildNode
	ingressNode
	lifecycleNode
	meteredNode
	monitorNode
	orderNode
	ownerNode
	placementNode
	recipeNode
	savingNode
	shapeNode
	snapshotNode
	storageNode
	usageNode
	volumeNode
	// DiskRoom is for the interpreters' saved states.
	DiskRoom(bytes int64) error
}

// Config is what the operations work on.
type Config struct {
	Catalog      *catalog.Catalog
	Cluster      *cluster.Cluster
	Node         Node
	EgressPolicy *outbound.EgressPolicy
	// Dir is the data directory, for the keys that stay out of the catalog.
	Dir string
	// FilesDir holds interpreters, if that is not Dir.
	FilesDir string
	// Engine is where the interpreters' engine is, if the node has it.
	Engine string
	// Default is the shape of a sandbox that asks for none.
	Default warren.Shape
	// DefaultIdleTTL and DefaultDeleteAfter are the timers of what asks for none. Zero means never.
	DefaultIdleTTL, DefaultDeleteAfter time.Duration
	// PrivatePorts has every request to a port need a token, even by an address.
	PrivatePorts bool
	Log          *slog.Logger
	// Faults is called at each fault point. It is nil except in tests.
	Faults fault.Hook
}

// Services lists a node's services, for the API to call. It has no operations of its own, and no service refers to it.
type Services struct {
	Addresses    *Addresses
	Approvals    *Approvals
	Backups      *Backups
	Blueprints   *Blueprints
	Builds       *Builds
	Captures     *Captures
	Creator      *Creator
	Downloads    *Downloads
	Events       *Events
	Forks        *Forks
	Guests       *Guests
	History      *History
	Ingress      *Ingress
	Interpreters *Interpreters
	Keys         *Keys
	Lifecycle    *Lifecycle
	Monitor      *Monitor
	Nodes        *Nodes
	Owners       *Owners
	Quotas       *Quotas
	Readiness    *Readiness
	Recipes      *Recipes
	Registries   *Registries
	Sandboxes    *Sandboxes
	Secrets      *Secrets
	Sharing      *Sharing
	Snapshots    *Snapshots
	Storage      *Storage
	URLs         *URLs
	Usage        *Usage
	Visits       *Visits
	VolumeFiles  *VolumeFiles
	Volumes      *Volumes

	// New and Close start and stop these.
	builder         *snapshotBuilder
	defaultSnapshot *defaultSnapshot
	placer          *placer
	saver           *volumeSaver
	scriptSandboxes *scriptSandboxes
	shapes          *shapes
	scripts         *script.Service
	endings         *endings
	tasks           *tasks
	unwatch         []func()
}

// New makes the services and what a first start needs, and resumes the builds that a restart cut short.
func New(ctx context.Context, cfg Config) (*Services, error) {
	sealer, err := seal.Open(filepath.Join(cfg.Dir, outbound.SealKeyFile))
	if err != nil {
		return nil, err
	}
	s := wireServices(ctx, cfg, sealer)
	s.shapes.defaults, err = s.shapes.check(cfg.Default)
	if err != nil {
		return nil, warren.Errorf(warren.ErrInvalid,
			"the default shape can't be used: %w; see --default-vcpus, --default-memory and --default-disk", err)
	}
	if err := s.Keys.ensureAdminKey(ctx); err != nil {
		return nil, err
	}
	s.unwatch = []func(){
		cfg.Catalog.Watch(s.Visits.reviewMoved),
		cfg.Catalog.Watch(s.builder.cancelDeleted),
		cfg.Cluster.WatchLease(s.Visits.reviewAll),
		s.endings.watch(cfg.Catalog),
		s.History.watch(s.tasks),
	}
	s.servePeers(cfg.Cluster)
	s.scripts.Start()
	cfg.Cluster.Advance(membership.Serving)
	s.defaultSnapshot.start(ctx)
	s.builder.resume()
	cfg.Node.Collect()
	return s, nil
}

// servePeers answers the calls that other nodes' services make.
func (s *Services) servePeers(members *cluster.Cluster) {
	members.Handle(callCreate, peer.Handler(s.placer.createForPeer))
	members.Handle(callEvents, peer.Handler(s.Events.eventsHere))
	members.Handle(callStorage, peer.Handler(s.Storage.storageHere))
	members.Handle(callUsage, peer.Handler(s.Usage.usageHere))
	members.Handle(callPrefetch, peer.Handler(s.Storage.prefetchHere))
	members.Handle(callScripted, peer.Handler(s.scriptSandboxes.serve))
	members.Handle(callSaveVolume, peer.Handler(s.saver.saveForPeer))
	members.Handle(callAwaitMounts, peer.Handler(s.Owners.awaitMountsForPeer))
	members.Handle(callWriteBack, peer.Handler(s.Lifecycle.writeBackForPeer))
}

// Close ends the background work. The next start takes it up again.
func (s *Services) Close() {
	s.scripts.Close()
	for _, stop := range s.unwatch {
		stop()
	}
	s.tasks.close()
}
