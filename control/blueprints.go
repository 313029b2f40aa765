package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/node/blueprint"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/sandbox"
)

// Blueprints builds, shows and deletes blueprints: recipes for snapshots whose programs are already running.
type Blueprints struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	node    blueprintNode
	egress  egressRules

	shapes         *shapes
	registries     *Registries
	snapshotFinder *snapshotFinder
	drafts         *snapshotDrafts
	metering       *metering
	proxyConfigs   *proxyConfigs
	imageBuilder   *imageBuilder
	jupyter        *jupyterSnapshot

	// applying holds the user and name of each blueprint that is being built.
	applying sync.Map
}

// blueprintNode is what [Blueprints] needs of this node.
type blueprintNode interface {
	HoldImage(id string) (release func(), err error)
	Check(ctx context.Context, snapshot catalog.Snapshot, memory bool) error
	// Outdated reports whether a snapshot's memory is on a hypervisor or a device that the node has moved on from.
	Outdated(catalog.Snapshot) bool
	Collect()
	PlanBlueprint(spec warren.BlueprintSpec, files io.Reader) (*blueprint.Plan, error)
	BuildBlueprint(context.Context, *blueprint.Plan, blueprint.Job) (*capture.Capture, error)
	Warm(snapshotID string) int
}

// Application is a request to build a blueprint.
type Application struct {
	Spec warren.BlueprintSpec
	// Files is a tar of the sources that it names, or nil.
	Files io.Reader
	// Context is a tar of its Dockerfile's context. It is read after Files.
	Context io.Reader
	// Fresh reuses nothing.
	Fresh bool
	// Begin is called once the request is accepted, and returns where the build's log goes.
	Begin func() io.Writer
}

// Apply builds a blueprint, and moves its name to the new snapshot. Until
// that one commit nothing has changed, so a build that fails or is cut short leaves
// the last version in use.
func (bs *Blueprints) Apply(ctx context.Context, caller Caller, a Application) (warren.Blueprint, error) {
	if err := bs.jupyter.ensureFor(ctx, a.Spec.Snapshot); err != nil {
		return warren.Blueprint{}, err
	}
	s, base, err := bs.describe(caller, a.Spec)
	if err != nil {
		return warren.Blueprint{}, err
	}
	builder, err := bs.builderFor(caller, &s, base, a.Spec.ProxyConfig)
	if err != nil {
		return warren.Blueprint{}, err
	}
	claim := [2]string{caller.User, s.Name}
	if _, taken := bs.applying.LoadOrStore(claim, true); taken {
		return warren.Blueprint{}, warren.Errorf(warren.ErrConflict,
			"blueprint %q is already being built; wait for that, or interrupt it", s.Name)
	}
	defer bs.applying.Delete(claim)
	hold := bs.metering.holdFor(s)
	defer hold.Release(ctx)
	holdBuilder := sync.OnceValue(func() error { return hold.Add(ctx, catalog.MachineUsage(builder.Shape, 1)) })
	// A blueprint that turns out to be up to date needs no builder, and a Dockerfile's comes first.
	// Any other is refused before its files are read.
	if _, missing := bs.snapshotFinder.findBlueprint(caller, s.Name); (a.Fresh || missing != nil) && a.Spec.Dockerfile == nil {
		if err := holdBuilder(); err != nil {
			return warren.Blueprint{}, err
		}
	}
	if a.Files != nil {
		a.Files = &meteredReader{ctx: ctx, r: a.Files, meter: hold.Meter()}
	}
	plan, err := bs.node.PlanBlueprint(a.Spec, a.Files)
	if err != nil {
		return warren.Blueprint{}, err
	}
	defer plan.Close()
	dockerfile, err := bs.acceptDockerfile(ctx, caller, a, builder.Shape)
	if err != nil {
		return warren.Blueprint{}, err
	}

	log := a.Begin()
	defer bs.node.Collect()
	imageMeter := hold.Meter()
	var release func()
	if dockerfile != nil {
		s.BuildKey, release, err = bs.buildBase(ctx, &base, dockerfile, imageMeter, log)
	} else {
		release, err = bs.loadBase(ctx, &base, imageMeter, log)
	}
	if err != nil {
		return warren.Blueprint{}, err
	}
	defer release()
	layOn(&s, base)
	s.RunConfig = base.RunConfig.With(s.RunConfig)
	if err := checkRunConfig(s.RunConfig); err != nil {
		return warren.Blueprint{}, err
	}
	builder.RunConfig = s.RunConfig
	builder.RunConfig = outbound.RunConfigOf(builder, base)
	job := blueprint.Job{Base: base, Fresh: a.Fresh, Sensitive: s.Sensitive, Log: log, Sandbox: builder}
	s.Blueprint = catalog.Blueprint{Key: plan.Key(job), Pool: a.Spec.Pool}
	if a.Spec.Start != "" && bs.catalog.Version() >= catalog.StartupSince {
		s.Startup = plan.Startup()
	}

	last, _ := bs.snapshotFinder.findBlueprint(caller, s.Name)
	held := len(last.Holders) == 0 && last.Replicas > 0 || len(bs.catalog.Present(last.Holders)) > 0
	unchanged := !a.Fresh && last.Blueprint.Key == s.Blueprint.Key && held
	if unchanged && !errors.Is(bs.node.Check(ctx, last, true), warren.ErrConflict) && !bs.node.Outdated(last) {
		fmt.Fprintln(log, "the snapshot is up to date")
		s, err = bs.catalog.UpdateSnapshot(ctx, last.ID, func(last *catalog.Snapshot) error {
			last.Blueprint.Pool = s.Blueprint.Pool
			last.Description = s.Description
			last.Startup = s.Startup
			last.BuildKey = s.BuildKey
			return nil
		})
		return bs.show(s), err
	}
	if err := holdBuilder(); err != nil {
		return warren.Blueprint{}, err
	}
	if err := imageMeter.Reach(ctx, bs.catalog.ImageAdds(caller.User, base)); err != nil {
		return warren.Blueprint{}, err
	}
	staged, err := bs.node.BuildBlueprint(ctx, plan, job)
	if err == nil {
		err = bs.metering.keep(ctx, &s, staged, func() error {
			now, _ := bs.snapshotFinder.findBlueprint(caller, s.Name)
			s.Shared = now.Shared && !s.HasMountedFiles
			if now.ID != "" && now.ID != last.ID {
				return warren.Errorf(warren.ErrConflict,
					"blueprint %q was applied through another node meanwhile; apply it again to replace that", s.Name)
			}
			markReady(&s)
			return bs.catalog.CreateSnapshot(catalog.WaitForOutcome(ctx), s)
		})
	}
	return bs.show(s), err
}

// builderFor returns the record of the machine that builds s, and gives s the marks that follow from it.
func (bs *Blueprints) builderFor(
	caller Caller, s *catalog.Snapshot, base catalog.Snapshot, config *warren.ProxyConfig,
) (sandbox.Record, error) {
	spec := sandbox.Spec{Name: "blueprint", Shape: bs.shapes.defaultFor(*s), SnapshotID: base.ID}
	builder := sandbox.New("", spec, bs.catalog.Self(), caller.User, time.Now().UTC())
	if base.ProxyConfig != nil && base.ProxyConfig.Approvals {
		s.ProxyConfig, builder.ProxyConfig = limitsOf(base.ProxyConfig), limitsOf(base.ProxyConfig)
	}
	if err := checkGuard(caller, base, nil); err != nil {
		return builder, err
	}
	if err := bs.proxyConfigs.set(caller, &builder, config); err != nil {
		return builder, err
	}
	s.Sensitive = bs.egress.Marked(builder)
	s.HasMountedFiles = base.HasMountedFiles
	return builder, bs.egress.CheckRuleOfTwo(builder)
}

// layOn gives a snapshot the image of the one that it is built on.
func layOn(s *catalog.Snapshot, base catalog.Snapshot) {
	s.Image = base.Image
	s.Packs = base.Packs
	s.DockerImage = base.DockerImage
	s.ImageDigest = base.ImageDigest
	s.ImageConfig = base.ImageConfig
}

func (bs *Blueprints) show(s catalog.Snapshot) warren.Blueprint {
	warm := bs.node.Warm(s.ID)
	for _, name := range s.Holders {
		if name != bs.catalog.Self() {
			warm += bs.cluster.Candidate(name).Hints.Warm[membership.Mark(s.ID)]
		}
	}
	return warren.Blueprint{Name: s.Name, SnapshotID: s.ID, Pool: s.Blueprint.Pool, Warm: warm, CreatedAt: s.CreatedAt, CreatedBy: s.CreatedBy}
}

// Get finds one of the caller's blueprints.
func (bs *Blueprints) Get(caller Caller, name string) (warren.Blueprint, error) {
	s, err := bs.snapshotFinder.findBlueprint(caller, name)
	return bs.show(s), err
}

// List lists the caller's blueprints.
func (bs *Blueprints) List(caller Caller) (list []warren.Blueprint) {
	for _, s := range bs.catalog.Snapshots() {
		if s.Published() && s.CreatedBy == caller.User {
			list = append(list, bs.show(s))
		}
	}
	return list
}

// Delete ends a blueprint's pool and frees its name. Its snapshot goes
// with the last sandbox that uses it.
func (bs *Blueprints) Delete(ctx context.Context, caller Caller, name string) error {
	s, err := bs.snapshotFinder.findBlueprint(caller, name)
	if err != nil {
		return err
	}
	defer bs.node.Collect()
	_, err = bs.catalog.UpdateSnapshot(ctx, s.ID, func(s *catalog.Snapshot) error {
		s.Tags = nil
		return nil
	})
	return err
}
