package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/blueprint"
	"github.com/warren-sandbox/warren/sandbox"
)

// Application is a request to build a blueprint.
type Application struct {
	Spec warren.BlueprintSpec
	// Files is a tar of the sources that it names, or nil.
	Files io.Reader
	// Fresh reuses nothing.
	Fresh bool
	// Begin is called once the request is accepted, and returns where the build's log goes.
	Begin func() io.Writer
}

// ApplyBlueprint builds a blueprint, and moves its name to the new snapshot. Until
// that one commit nothing has changed, so a build that fails or is cut short leaves
// the last version in use.
func (c *Control) ApplyBlueprint(ctx context.Context, caller Caller, a Application) (warren.Blueprint, error) {
	s, base, err := c.describeBlueprint(caller, a.Spec)
	if err != nil {
		return warren.Blueprint{}, err
	}
	spec := sandbox.Spec{Name: "blueprint", Shape: c.defaultShape(s), SnapshotID: base.ID}
	builder := sandbox.New("", spec, c.catalog.Self(), caller.User, time.Now().UTC())
	if base.ProxyConfig != nil && base.ProxyConfig.Approvals {
		s.ProxyConfig, builder.ProxyConfig = limitsOf(base.ProxyConfig), limitsOf(base.ProxyConfig)
	}
	if err := cmp.Or(checkGuard(caller, base, nil), c.setProxyConfig(caller, &builder, a.Spec.ProxyConfig), c.gate.CheckRuleOfTwo(builder)); err != nil {
		return warren.Blueprint{}, err
	}
	s.Sensitive = c.gate.Marked(builder)
	claim := [2]string{caller.User, s.Name}
	if _, taken := c.applying.LoadOrStore(claim, true); taken {
		return warren.Blueprint{}, warren.Errorf(warren.ErrConflict, "blueprint %q is already being built; wait for that, or interrupt it", s.Name)
	}
	defer c.applying.Delete(claim)
	hold := c.holdFor(s)
	defer hold.Release(ctx)
	holdBuilder := sync.OnceValue(func() error { return hold.Add(ctx, catalog.MachineUsage(builder.Shape, 1)) })
	// A blueprint that turns out to be up to date needs no builder. Any other is refused before its files are read.
	if _, missing := c.findBlueprint(caller, s.Name); a.Fresh || missing != nil {
		if err := holdBuilder(); err != nil {
			return warren.Blueprint{}, err
		}
	}
	if a.Files != nil {
		a.Files = &meteredReader{ctx: ctx, r: a.Files, meter: hold.Meter()}
	}
	plan, err := c.node.PlanBlueprint(a.Spec, a.Files)
	if err != nil {
		return warren.Blueprint{}, err
	}
	defer plan.Close()

	log := a.Begin()
	defer c.node.Collect()
	imageMeter := hold.Meter()
	release, err := c.loadBase(ctx, &base, imageMeter, log)
	if err != nil {
		return warren.Blueprint{}, err
	}
	defer release()
	s.Image, s.DockerImage, s.ImageDigest, s.ImageConfig = base.Image, base.DockerImage, base.ImageDigest, base.ImageConfig
	s.RunConfig = base.RunConfig.With(s.RunConfig)
	if err := checkRunConfig(s.RunConfig); err != nil {
		return warren.Blueprint{}, err
	}
	builder.RunConfig = s.RunConfig
	builder.RunConfig = runConfigOf(builder, base)
	job := blueprint.Job{Base: base, Fresh: a.Fresh, Sensitive: s.Sensitive, Log: log, Sandbox: builder}
	s.Blueprint = catalog.Blueprint{Key: plan.Key(job), Pool: a.Spec.Pool}
	if a.Spec.Start != "" && c.catalog.Version() >= catalog.StartupSince {
		s.Startup = catalog.Startup{Command: a.Spec.Start, Ready: a.Spec.Ready, ReadyTimeoutSeconds: a.Spec.ReadyTimeoutSeconds}
	}

	last, _ := c.findBlueprint(caller, s.Name)
	held := len(last.Holders) == 0 && last.Replicas > 0 || len(c.catalog.Present(last.Holders)) > 0
	unchanged := !a.Fresh && last.Blueprint.Key == s.Blueprint.Key && held
	if unchanged && !errors.Is(c.node.Check(ctx, last, true), warren.ErrConflict) && !c.node.Outdated(last) {
		fmt.Fprintln(log, "the snapshot is up to date")
		s, err = c.catalog.UpdateSnapshot(ctx, last.ID, func(last *catalog.Snapshot) error {
			last.Blueprint.Pool, last.Description, last.Startup = s.Blueprint.Pool, s.Description, s.Startup
			return nil
		})
		return c.showBlueprint(s), err
	}
	if err := holdBuilder(); err != nil {
		return warren.Blueprint{}, err
	}
	if !c.catalog.ImageCounted(caller.User, base.Image) {
		if err := imageMeter.Reach(ctx, base.ImageBytes()); err != nil {
			return warren.Blueprint{}, err
		}
	}
	staged, err := c.node.BuildBlueprint(ctx, plan, job)
	if err == nil {
		err = c.keep(ctx, &s, staged, func() error {
			now, _ := c.findBlueprint(caller, s.Name)
			if s.Shared = now.Shared; now.ID != "" && now.ID != last.ID {
				return warren.Errorf(warren.ErrConflict, "blueprint %q was applied through another node meanwhile; apply it again to replace that", s.Name)
			}
			markReady(&s)
			return c.catalog.CreateSnapshot(catalog.WaitForOutcome(ctx), s)
		})
	}
	return c.showBlueprint(s), err
}

// loadBase pulls the image to build on, or holds that of the snapshot.
func (c *Control) loadBase(ctx context.Context, base *catalog.Snapshot, meter *catalog.Meter, log io.Writer) (release func(), err error) {
	if base.ID != "" {
		if err := c.node.Check(ctx, *base, false); err != nil {
			return nil, err
		}
		return c.node.HoldImage(base.Image)
	}
	login, err := c.loginFor(*base)
	if err != nil {
		return nil, err
	}
	fmt.Fprintln(log, "pulling", base.DockerImage)
	image, release, err := c.loadImage(ctx, node.ImageSource{Ref: base.DockerImage, Login: login}, meter, nil)
	if err == nil {
		takeImage(base, image)
	}
	return release, err
}

func (c *Control) findBlueprint(caller Caller, name string) (catalog.Snapshot, error) {
	family := c.catalog.SnapshotsNamed(caller.User, name)
	if i := slices.IndexFunc(family, catalog.Snapshot.Published); i >= 0 {
		return family[i], nil
	}
	return catalog.Snapshot{}, warren.Errorf(warren.ErrNotFound, "you have no blueprint %.300q", name)
}

func (c *Control) showBlueprint(s catalog.Snapshot) warren.Blueprint {
	warm := c.node.Warm(s.ID)
	for _, name := range s.Holders {
		if name != c.catalog.Self() {
			warm += c.cluster.Node(name).Hints.Warm[membership.Mark(s.ID)]
		}
	}
	return warren.Blueprint{Name: s.Name, SnapshotID: s.ID, Pool: s.Blueprint.Pool, Warm: warm, CreatedAt: s.CreatedAt, CreatedBy: s.CreatedBy}
}

// Blueprint finds one of the caller's blueprints.
func (c *Control) Blueprint(caller Caller, name string) (warren.Blueprint, error) {
	s, err := c.findBlueprint(caller, name)
	return c.showBlueprint(s), err
}

// Blueprints lists the caller's blueprints.
func (c *Control) Blueprints(caller Caller) (list []warren.Blueprint) {
	for _, s := range c.catalog.Snapshots() {
		if s.Published() && s.CreatedBy == caller.User {
			list = append(list, c.showBlueprint(s))
		}
	}
	return list
}

// DeleteBlueprint ends a blueprint's pool and frees its name. Its snapshot goes
// with the last sandbox that uses it.
func (c *Control) DeleteBlueprint(ctx context.Context, caller Caller, name string) error {
	s, err := c.findBlueprint(caller, name)
	if err != nil {
		return err
	}
	defer c.node.Collect()
	_, err = c.catalog.UpdateSnapshot(ctx, s.ID, func(s *catalog.Snapshot) error {
		s.Tags = nil
		return nil
	})
	return err
}
