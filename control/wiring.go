package control

import (
	"cmp"
	"context"

	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/control/script"
)

// wireServices gives each service the parts that it uses. It starts nothing.
func wireServices(ctx context.Context, cfg Config, sealer *seal.Sealer) *Services {
	cat := cfg.Catalog
	s := &Services{tasks: newTasks(ctx), endings: &endings{}}

	auditor := &auditor{auditLog: cfg.EgressPolicy.Events}
	s.Readiness = &Readiness{catalog: cat}
	s.shapes = &shapes{catalog: cat, node: cfg.Node}
	s.Keys = &Keys{catalog: cat, cluster: cfg.Cluster, sealer: sealer, tasks: s.tasks, dir: cfg.Dir, log: cfg.Log, auditor: auditor}
	s.Quotas = &Quotas{catalog: cat, auditor: auditor}
	s.Secrets = &Secrets{catalog: cat, vault: cfg.EgressPolicy.Vault, auditor: auditor}
	s.Registries = &Registries{catalog: cat, sealer: sealer}
	s.Approvals = &Approvals{catalog: cat, queue: cfg.EgressPolicy.Queue, auditor: auditor}
	s.Events = &Events{catalog: cat, cluster: cfg.Cluster, auditLog: cfg.EgressPolicy.Events}
	s.Backups = &Backups{catalog: cat, cluster: cfg.Cluster, sealer: sealer, auditor: auditor}

	snapshotFinder := &snapshotFinder{catalog: cat, readiness: s.Readiness}
	drafts := &snapshotDrafts{catalog: cat, shapes: s.shapes, snapshotFinder: snapshotFinder}
	metering := &metering{catalog: cat, node: cfg.Node}
	s.builder = &snapshotBuilder{
		catalog: cat, node: cfg.Node, tasks: s.tasks, log: cfg.Log, shapes: s.shapes, registries: s.Registries, metering: metering,
		builds: map[string]*build{},
	}
	s.defaultSnapshot = &defaultSnapshot{
		catalog: cat, cluster: cfg.Cluster, node: cfg.Node, tasks: s.tasks, log: cfg.Log, readiness: s.Readiness, shapes: s.shapes,
		drafts: drafts,
	}
	s.Snapshots = &Snapshots{
		catalog: cat, node: cfg.Node, registries: s.Registries, snapshotFinder: snapshotFinder, drafts: drafts, metering: metering,
		builder: s.builder,
	}
	proxyConfigs := &proxyConfigs{vault: cfg.EgressPolicy.Vault, secrets: s.Secrets}
	imageBuilder := &imageBuilder{
		catalog: cat, node: cfg.Node, egress: cfg.EgressPolicy, shapes: s.shapes, snapshotFinder: snapshotFinder,
		proxyConfigs: proxyConfigs, metering: metering,
	}
	s.Builds = &Builds{catalog: cat, node: cfg.Node, drafts: drafts, metering: metering, imageBuilder: imageBuilder, snapshots: s.Snapshots}
	s.Blueprints = &Blueprints{
		catalog: cat, cluster: cfg.Cluster, node: cfg.Node, egress: cfg.EgressPolicy, shapes: s.shapes, registries: s.Registries,
		snapshotFinder: snapshotFinder, drafts: drafts, metering: metering, proxyConfigs: proxyConfigs, imageBuilder: imageBuilder,
	}
	jupyter := &jupyterSnapshot{catalog: cat, tasks: s.tasks, log: cfg.Log, blueprints: s.Blueprints}
	// It is a blueprint that others can be built on.
	s.Blueprints.jupyter = jupyter
	s.Recipes = &Recipes{
		catalog: cat, cluster: cfg.Cluster, node: cfg.Node, blueprints: s.Blueprints, builder: s.builder, snapshots: s.Snapshots,
		builds: map[string]*recipeBuild{}, uploads: map[recipeName]*uploads{},
	}

	orders := &orders{catalog: cat, node: cfg.Node, auditor: auditor}
	sandboxFinder := &sandboxFinder{catalog: cat, auditor: auditor, orders: orders}
	views := &sandboxViews{catalog: cat, cluster: cfg.Cluster, privatePorts: cfg.PrivatePorts, keys: s.Keys}
	tokens := &tokenSigner{catalog: cat, vault: cfg.EgressPolicy.Vault, keys: s.Keys}
	s.URLs = &URLs{catalog: cat, auditor: auditor, keys: s.Keys, sandboxFinder: sandboxFinder, tokens: tokens}
	s.Guests = &Guests{catalog: cat, node: cfg.Node, endings: s.endings, sandboxFinder: sandboxFinder}
	s.Addresses = &Addresses{
		catalog: cat, sealer: sealer, privatePorts: cfg.PrivatePorts, guests: s.Guests, keys: s.Keys, urls: s.URLs,
		sandboxFinder: sandboxFinder, views: views,
	}
	s.Owners = &Owners{catalog: cat, cluster: cfg.Cluster, node: cfg.Node, views: views}
	s.Sandboxes = &Sandboxes{
		catalog: cat, cluster: cfg.Cluster, egress: cfg.EgressPolicy, shapes: s.shapes, proxyConfigs: proxyConfigs, orders: orders,
		sandboxFinder: sandboxFinder, views: views,
	}
	s.Lifecycle = &Lifecycle{
		catalog: cat, node: cfg.Node, egress: cfg.EgressPolicy, snapshotFinder: snapshotFinder, orders: orders,
		sandboxFinder: sandboxFinder, views: views, owners: s.Owners, sandboxes: s.Sandboxes,
	}
	s.placer = &placer{catalog: cat, cluster: cfg.Cluster, node: cfg.Node}
	s.saver = &volumeSaver{catalog: cat, cluster: cfg.Cluster, node: cfg.Node}
	s.Creator = &Creator{
		catalog: cat, egress: cfg.EgressPolicy, defaultIdleTTL: cfg.DefaultIdleTTL, defaultDeleteAfter: cfg.DefaultDeleteAfter,
		shapes: s.shapes, snapshotFinder: snapshotFinder, proxyConfigs: proxyConfigs, views: views, owners: s.Owners,
		lifecycle: s.Lifecycle, placer: s.placer, saver: s.saver, addresses: s.Addresses, jupyter: jupyter,
	}
	s.Forks = &Forks{catalog: cat, node: cfg.Node, sandboxFinder: sandboxFinder, views: views, addresses: s.Addresses}
	s.Captures = &Captures{
		catalog: cat, node: cfg.Node, egress: cfg.EgressPolicy, shapes: s.shapes, drafts: drafts, metering: metering, builder: s.builder,
		snapshots: s.Snapshots, sandboxFinder: sandboxFinder,
	}
	s.Sharing = &Sharing{catalog: cat, sandboxFinder: sandboxFinder, views: views}
	s.Visits = &Visits{catalog: cat, fence: cfg.EgressPolicy, ends: map[string]map[*context.CancelCauseFunc]bool{}}
	s.Volumes = &Volumes{catalog: cat, cluster: cfg.Cluster, saver: s.saver, shapes: s.shapes}
	s.VolumeFiles = &VolumeFiles{catalog: cat, cluster: cfg.Cluster, node: cfg.Node, saver: s.saver, owners: s.Owners, visits: s.Visits}

	s.Ingress = &Ingress{catalog: cat, node: cfg.Node, sealer: sealer, keys: s.Keys, tokens: tokens}
	s.Downloads = &Downloads{catalog: cat, node: cfg.Node, tokens: tokens}

	s.Nodes = &Nodes{
		catalog: cat, cluster: cfg.Cluster, vault: cfg.EgressPolicy.Vault, auditor: auditor, readiness: s.Readiness,
		defaultSnapshot: s.defaultSnapshot,
	}
	s.Storage = &Storage{catalog: cat, cluster: cfg.Cluster, node: cfg.Node, shapes: s.shapes, snapshotFinder: snapshotFinder, nodes: s.Nodes}
	s.Usage = &Usage{catalog: cat, cluster: cfg.Cluster, node: cfg.Node}
	s.History = &History{catalog: cat, node: cfg.Node, sandboxFinder: sandboxFinder}
	s.Monitor = &Monitor{catalog: cat, cluster: cfg.Cluster, node: cfg.Node, readiness: s.Readiness, views: views, nodes: s.Nodes}

	s.scriptSandboxes = &scriptSandboxes{
		catalog: cat, cluster: cfg.Cluster, snapshotFinder: snapshotFinder, owners: s.Owners, sandboxes: s.Sandboxes,
		lifecycle: s.Lifecycle, creator: s.Creator, forks: s.Forks, guests: s.Guests, visits: s.Visits,
	}
	s.scripts = script.New(script.Config{
		Cluster: cfg.Cluster, Egress: cfg.EgressPolicy, Sandboxes: s.scriptSandboxes, Room: cfg.Node.DiskRoom,
		Dir:    cmp.Or(cfg.FilesDir, cfg.Dir),
		Engine: cfg.Engine, Log: cfg.Log, Faults: cfg.Faults,
	})
	// A command's output counts against the memory that its user's scripts may hold.
	s.scriptSandboxes.scripts = s.scripts
	s.Interpreters = &Interpreters{
		catalog: cat, scripts: s.scripts, defaultDeleteAfter: cfg.DefaultDeleteAfter, auditor: auditor, proxyConfigs: proxyConfigs,
		sandboxes: s.Sandboxes, creator: s.Creator,
	}
	return s
}
