// Package node is this machine's side of Warren: its images, snapshots, pools and sandboxes.
//
// It is implementation, and no part of Warren's Go API.
package node

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/fault"
	"github.com/warren-sandbox/warren/node/blueprint"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/dockerfile"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/migrate"
	"github.com/warren-sandbox/warren/node/pool"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/node/replica"
	"github.com/warren-sandbox/warren/node/snapshot"
	"github.com/warren-sandbox/warren/node/stepcache"
	"github.com/warren-sandbox/warren/node/template"
	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/volume"
	"github.com/warren-sandbox/warren/sandbox"
)

// What [Config.FilesDir] holds.
const (
	sandboxesDir  = "sandboxes"
	snapshotsDir  = "snapshots"
	templatesDir  = "templates"
	volumesDir    = "volumes"
	tenantsDir    = "tenants"
	stepsDir      = "steps"
	imagesDir     = "images"
	stageDir      = "stage"
	replicasDir   = "replicas"
	incomingDir   = "incoming"
	quarantineDir = "set-aside"
	// InterpretersDir is only measured here.
	InterpretersDir = "interpreters"
	bootDir         = "boot"
)

// FileDirs lists them, from the one that every release opens first.
// Files are linked and moved between them, so they are all on one filesystem.
func FileDirs() []string {
	return []string{
		imagesDir, sandboxesDir, snapshotsDir, templatesDir, volumesDir, tenantsDir, stepsDir, stageDir,
		replicasDir, incomingDir, quarantineDir, InterpretersDir, bootDir,
	}
}

// Config is what a node is made of. Its Images and Capacity need no Dir.
type Config struct {
	// Dir is the data directory, by its real, absolute path. FilesDir is what [ownfs.Locate] returns for it.
	Dir, FilesDir string
	Catalog       *catalog.Catalog
	Cluster       *cluster.Cluster
	Assets        *assets.Assets
	GuestBinary   string
	// Driver starts new machines. Builds says where to look for the others that saved memory needs.
	Driver      vmm.Driver
	Builds      drivers.Config
	RootDevice  vmm.RootDevice
	Settings    vmm.Settings
	BootTimeout time.Duration
	Images      images.Config
	Capacity    capacity.Config
	// CacheBytes bounds what can be made again. Zero means half the filesystem.
	CacheBytes int64
	// ShareDefault lets all users' sandboxes of the default snapshot share a template and pages.
	ShareDefault bool
	// Login returns the registry login that a snapshot names, if any.
	Login func(catalog.Snapshot) (*images.Credentials, error)
	// Egress lets guests out, and Trust returns the CAs that they need for that.
	Egress reconcile.Egress
	Trust  func() wire.Trust
	// RunConfig returns what the commands of a sandbox start from, given its snapshot.
	RunConfig func(sandbox.Record, catalog.Snapshot) warren.RunConfig
	Log       *slog.Logger
	// OpenHost returns what runs the node's machines. Nil means [machine.Open], for real ones.
	OpenHost func(vmm.Config) (machine.Host, error)
	// Faults is called at each fault point. It is nil except in tests.
	Faults fault.Hook
}

// Node runs this machine's sandboxes.
type Node struct {
	*reconcile.Reconciler
	cfg         Config
	host        machine.Host
	ledger      *capacity.Ledger
	images      *images.Store
	captures    *capture.Store
	snapshots   *snapshot.Store
	templates   *template.Cache
	versions    *volume.Versions
	volumes     *volume.Store
	tenants     *tenant.Store
	steps       *stepcache.Cache
	blueprints  *blueprint.Builder
	dockerfiles *dockerfile.Builder
	pools       *pool.Pools
	replicas    *replica.Store
	migrator    *migrate.Migrator
	// ownReleases are those of the machines and saved memory that the node had when it started.
	ownReleases []string
	// bootsPacked says that its guest kernel can have a packed root.
	bootsPacked bool

	defaultRecipe atomic.Pointer[template.Recipe]
	// grew asks for the cache to be trimmed, stale for a collection, and clusterChanged for a look at the cluster.
	grew, stale, clusterChanged chan struct{}
	// closers run in reverse.
	closers []func()
}

func (n *Node) in(dir string) string { return filepath.Join(n.cfg.FilesDir, dir) }

// Open starts a node, and adopts the machines that it left running before.
func Open(ctx context.Context, cfg Config) (*Node, error) {
	n := &Node{cfg: cfg, grew: make(chan struct{}, 1), stale: make(chan struct{}, 1), clusterChanged: make(chan struct{}, 1)}
	// A catalog that has ever been used has an admin key. One that hasn't would have everything collected.
	for _, kept := range []string{sandboxesDir, imagesDir + "/disks", volumesDir + "/versions"} {
		if entries, _ := os.ReadDir(n.in(kept)); len(entries) > 0 && len(cfg.Catalog.Keys()) == 0 {
			return nil, warren.Errorf(warren.ErrConflict,
				"the catalog in %s is empty, and %s there is not; restore catalog/ from a backup, or use another --data-dir",
				cfg.Dir, kept)
		}
	}
	if err := n.open(ctx); err != nil {
		n.Close()
		return nil, err
	}
	n.pools = pool.Open(ctx, pool.Config{
		Catalog: cfg.Catalog, Ledger: n.ledger, Start: n.startWarm, Size: n.poolShare, CloneBytes: n.snapshots.CloneBytes, Log: cfg.Log,
	})
	var background sync.WaitGroup
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	background.Go(func() { n.maintain(running) })
	n.migrator = migrate.Start(ctx, migrate.Config{
		Cluster:   cfg.Cluster,
		Sandboxes: n.Reconciler,
		Snapshots: n.snapshots,
		Replicas:  n.replicas,
		Capacity:  n.ledger,
		Admits:    n.admits,
		Faults:    cfg.Faults,
	})
	background.Go(func() { n.followCluster(running) })
	n.replicas.Start()
	n.closers = append(n.closers, n.pools.Close, background.Wait, n.snapshots.Close, stop, n.migrator.Close, n.subscribe())
	return n, nil
}

func (n *Node) open(ctx context.Context) (err error) {
	cfg := n.cfg
	cfg.Capacity.Dir = cfg.FilesDir
	if n.ledger, err = capacity.New(cfg.Capacity); err != nil {
		return err
	}
	if err := n.openImages(); err != nil {
		return err
	}
	n.closers = append(n.closers, n.images.Close)
	var older []vmm.Driver
	if cfg.Driver, older, err = n.keepReleases(ctx); err != nil {
		return err
	}
	p, err := installPlatform(ctx, cfg)
	if err != nil {
		return err
	}
	if cfg.OpenHost == nil {
		cfg.OpenHost = machine.Open
	}
	n.host, err = cfg.OpenHost(vmm.Config{
		Driver: cfg.Driver, Older: older, RootDevice: cfg.RootDevice, Settings: cfg.Settings,
		Scope: cfg.Dir, Kernel: p.kernel, Initramfs: p.initramfs, Tools: p.tools, WithholdTools: n.withholdsTools, Log: cfg.Log,
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.host.Close)
	if err := n.guardDisk(); err != nil {
		return err
	}
	booter := boot.Booter{Host: n.host, Timeout: cfg.BootTimeout, Trust: cfg.Trust, Log: cfg.Log, Faults: cfg.Faults}
	if n.captures, err = capture.Open(n.in(stageDir), booter, n.ledger, n.images.Packs); err != nil {
		return err
	}
	n.captures.OmitsCPUID = n.awaitsUpgrades
	if n.versions, err = volume.OpenVersions(n.in(volumesDir), &n.captures.Digests); err != nil {
		return err
	}
	n.replicas, err = replica.Open(ctx, replica.Config{
		Dir: n.in(replicasDir), QuarantineDir: n.in(quarantineDir), IncomingDir: n.in(incomingDir), SnapshotsDir: n.in(snapshotsDir),
		Boot:    map[string]string{vmm.KernelFile: p.kernel, vmm.InitramfsFile: p.initramfs, vmm.ToolsFile: p.tools},
		Cluster: cfg.Cluster, Images: n.images, Captures: n.captures, Volumes: n.versions,
		Room: n.ledger.DiskRoom, Grew: n.cacheGrew, Log: cfg.Log,
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.replicas.Close)
	n.images.Peers = n.replicas
	restored := cfg.Cluster.RestoredFromBackup()
	current := cfg.Catalog.Clustered() && !restored
	n.snapshots, err = snapshot.Open(ctx, snapshot.Config{
		Current: current, Peers: n.replicas,
		Dir: n.in(snapshotsDir), QuarantineDir: n.in(quarantineDir), Catalog: cfg.Catalog,
		Images: n.images, Captures: n.captures, Login: cfg.Login, Grew: n.cacheGrew, Log: cfg.Log,
	})
	if err != nil {
		return err
	}
	if err := n.openTenants(); err != nil {
		return err
	}
	n.templates, err = template.Open(ctx, template.Config{
		Dir: n.in(templatesDir), Booter: booter, Captures: n.captures, Tenants: n.tenants,
		Platform: p.digest, Pressure: n.ledger.Pressure, Grew: n.cacheGrew,
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.templates.Close)
	if err := n.openVolumes(ctx, booter, current); err != nil {
		return err
	}
	n.Reconciler, err = reconcile.Open(ctx, reconcile.Config{
		Dir: n.in(sandboxesDir), QuarantineDir: n.in(quarantineDir), Catalog: cfg.Catalog,
		Snapshots: n.snapshots, Captures: n.captures, Templates: n.templates, Booter: booter, Capacity: n.ledger, Egress: cfg.Egress,
		RunConfig: cfg.RunConfig, Volumes: n.volumes,
		Replicas: n.replicas, Leased: cfg.Cluster.Leased, CatalogIsCurrent: current, RestoredFromBackup: restored,
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.Reconciler.Close)
	return n.openBuilders()
}

// Close leaves the sandboxes running.
func (n *Node) Close() {
	for _, end := range slices.Backward(n.closers) {
		end()
	}
}

// Fits refuses a shape that the node could never run.
func (n *Node) Fits(shape warren.Shape) error { return n.ledger.Fits(shape) }
