package control

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node/blueprint"
)

// recipeBuild is one build of [Recipes], whose lock guards started and uploads.
type recipeBuild struct {
	NewRecipeBuild
	caller Caller
	draft  catalog.Snapshot
	// orders takes the one that it is started with.
	orders  chan acceptedOrder
	started bool
	// uploads is nil once it has ended.
	uploads *uploads

	log    buildLog
	failed atomic.Pointer[int]
}

// acceptedOrder is an order that has been checked.
type acceptedOrder struct {
	RecipeOrder
	login *images.Credentials
	hold  *catalog.Hold
}

func (b *recipeBuild) noteFailure(err error) {
	if blamed, ok := errors.AsType[*blueprint.InstructionError](err); ok {
		b.failed.Store(&blamed.Number)
	}
	b.log.flush()
}

// run waits for a build's recipe, builds it, and commits the snapshot as ready.
func (rs *Recipes) run(ctx context.Context, b *recipeBuild, progress func(string)) error {
	var o acceptedOrder
	select {
	case o = <-b.orders:
	case <-time.After(recipeWait):
		return errors.New("the build was never started")
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer o.hold.Release(ctx)
	if o.Refusal != nil {
		return o.Refusal
	}
	progress("building its recipe")
	bs, s := rs.blueprints, b.draft
	defer bs.node.Collect()
	imageMeter := o.hold.Meter()
	base, release, err := rs.loadBase(ctx, b, o, imageMeter)
	if err != nil {
		return &blueprint.InstructionError{Err: err}
	}
	defer release()

	plan, err := rs.plan(b, o, &s, base)
	if err != nil {
		return err
	}
	builder, err := bs.builderFor(b.caller, &s, base, nil)
	if err != nil {
		return err
	}
	builder.RunConfig = s.RunConfig
	// The base may be larger than the machine that was held at the start.
	usual := bs.shapes.defaultFor(b.draft)
	more := warren.Usage{
		VCPUs: int64(builder.VCPUs - usual.VCPUs), MemBytes: builder.MemBytes - usual.MemBytes,
		FSCapacityBytes: builder.FSCapacityBytes - usual.FSCapacityBytes,
	}
	if err := o.hold.Add(ctx, more); err != nil {
		return err
	}
	if err := imageMeter.Reach(ctx, bs.catalog.ImageAdds(s.CreatedBy, base)); err != nil {
		return err
	}
	job := blueprint.Job{Base: base, Fresh: o.Fresh, Sensitive: s.Sensitive, Log: &b.log, Sandbox: builder}
	staged, err := bs.node.BuildBlueprint(ctx, plan, job)
	if err != nil {
		return err
	}
	b.log.flush()
	return bs.metering.keep(ctx, &s, staged, func() error {
		markReady(&s)
		s.Tags = b.Tags
		_, err := rs.catalog.UpdateSnapshot(catalog.WaitForOutcome(ctx), s.ID, func(old *catalog.Snapshot) error {
			s.Shared, s.Revision = old.Shared && !s.HasMountedFiles, old.Revision
			*old = s
			return nil
		})
		return err
	})
}

// loadBase returns what a build starts from, which has no id if it is an image.
func (rs *Recipes) loadBase(
	ctx context.Context, b *recipeBuild, o acceptedOrder, meter *catalog.Meter,
) (base catalog.Snapshot, release func(), err error) {
	bs := rs.blueprints
	if o.Image != "" {
		base.DockerImage, base.CreatedBy = o.Image, b.caller.User
		release, err = bs.pullBase(ctx, &base, o.login, meter, &b.log)
		if err == nil || o.Snapshot == "" || ctx.Err() != nil || errors.Is(err, warren.ErrOverQuota) {
			return base, release, err
		}
		fmt.Fprintf(&b.log, "building on %s instead, because: %v\n", o.Snapshot, err)
	}
	if err := bs.jupyter.ensureFor(ctx, o.Snapshot); err != nil {
		return base, nil, err
	}
	base, err = bs.snapshotFinder.findUsable(b.caller, o.Snapshot)
	if err != nil {
		return base, nil, err
	}
	base.RunConfig = base.RunConfig.With(warren.RunConfig{User: o.User})
	release, err = bs.loadBase(ctx, &base, meter, &b.log)
	return base, release, err
}

// plan also gives s all that follows from its base and its recipe.
func (rs *Recipes) plan(b *recipeBuild, o acceptedOrder, s *catalog.Snapshot, base catalog.Snapshot) (*blueprint.Plan, error) {
	from := blueprint.Origin{Run: base.RunConfig, Startup: base.Startup, IsImage: base.ID == ""}
	if base.CreatedBy != s.CreatedBy && from.Startup.Command == "" {
		// No process in the snapshot has them, so sharing it didn't give them away.
		from.Startup.EnvVars = nil
	}
	plan, run, err := o.Plan(from)
	if err != nil {
		return nil, err
	}
	layOn(s, base)
	s.RunConfig, s.Startup = run, plan.Startup()
	if err := checkRunConfig(run.With(warren.RunConfig{EnvVars: s.Startup.EnvVars})); err != nil {
		return nil, err
	}
	return plan, rs.blueprints.size(s, base, rs.shapeOf(b.NewRecipeBuild, base))
}
