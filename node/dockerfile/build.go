package dockerfile

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/node/snapshot"
	"github.com/warren-sandbox/warren/node/stepcache"
	"github.com/warren-sandbox/warren/sandbox"
)

// Builder builds Dockerfiles.
type Builder struct {
	Cache     *stepcache.Cache
	Sandboxes *reconcile.Reconciler
	Snapshots *snapshot.Store
	Captures  *capture.Store
	Ledger    *capacity.Ledger
}

// Job is one build of a plan.
type Job struct {
	// Base is the default snapshot, whose image the machine boots.
	Base catalog.Snapshot
	// Sandbox has the owner, size and settings of the machine.
	Sandbox sandbox.Record
	// Sensitive keeps its cache apart from that of builds that are not marked so.
	Sensitive bool
	// Fresh runs every step again.
	Fresh bool
	Log   io.Writer
}

// cacheKey names the disk that the user's last build left. Users share none, since a step can hold secrets, and can break out of BuildKit.
func (j Job) cacheKey() string {
	return stepcache.Key("buildkit", j.Sandbox.CreatedBy, j.Sensitive, j.Base.Image, j.Sandbox.FSCapacityBytes)
}

// Result describes a build that succeeded.
type Result struct {
	// Repeatable is false if the Dockerfile adds something from a URL, which can change although the plan doesn't.
	Repeatable bool
}

// Build writes the image, as an OCI archive, and closes that once BuildKit has ended. It leaves nothing behind but the cache.
func (b *Builder) Build(ctx context.Context, p *Plan, j Job, archive *io.PipeWriter) (_ Result, err error) {
	defer func() { _ = archive.CloseWithError(err) }()
	image, release, err := b.Snapshots.Image(ctx, j.Base)
	if err != nil {
		return Result{}, err
	}
	defer release()
	pins := b.Cache.Pin(j.cacheKey())
	defer pins.Release()

	fmt.Fprintln(j.Log, "starting the builder")
	m, err := b.boot(ctx, j, image.RootDisk)
	if err != nil {
		return Result{}, err
	}
	defer m.Discard()
	ctx, cancel := m.While(ctx)
	defer cancel()
	log := &logReader{}
	kit := buildKit{agent: m.Agent(), run: warren.RunConfig{EnvVars: j.Sandbox.RunConfig.EnvVars}}
	err = kit.build(ctx, p, j.Fresh, archive, io.MultiWriter(log, j.Log))
	if ctx.Err() != nil {
		return Result{}, fmt.Errorf("the build was cut short: %w", context.Cause(ctx))
	}
	stepFailed := errors.Is(err, errRefused)
	if stepFailed {
		err = warren.Errorf(warren.ErrBootFailed, "%s", log.failure())
	}
	// A cache that fills the disk, or that BuildKit can't start on, would fail every later build too.
	spoilt := err != nil && (log.ranOutOfSpace || mentionsFullDisk(err.Error()) || errors.Is(err, errDaemonEnded))
	if spoilt && b.Cache.Forget(j.cacheKey()) {
		fmt.Fprintln(j.Log, "the cache may be the cause, so it has been emptied; try again")
	}
	_ = archive.CloseWithError(err)
	// The steps before one that failed needn't run again.
	if err == nil || stepFailed && !spoilt {
		b.keepCache(ctx, m, kit, j)
	}
	return Result{Repeatable: !log.addsFromURL}, err
}

// boot starts a machine on the user's cache, or else on a new disk.
func (b *Builder) boot(ctx context.Context, j Job, root string) (*reconcile.PendingVM, error) {
	cache, err := b.Cache.Borrow(ctx, j.cacheKey())
	if err != nil {
		return nil, err
	}
	if cache != nil {
		defer cache.Remove()
	}
	sb := j.Sandbox
	sb.ID = uuid.NewString()
	m, err := b.Sandboxes.StartPending(ctx, sb, root, cache)
	if err != nil {
		return nil, err
	}
	m.Connect()
	return m, nil
}

// keepCache only logs a failure, since the image doesn't depend on it.
func (b *Builder) keepCache(ctx context.Context, m *reconcile.PendingVM, kit buildKit, j Job) {
	err := kit.removeInputs(ctx)
	var disk *capture.Capture
	if err == nil {
		disk, err = m.Capture(ctx, capture.DiskOnly)
	}
	if err == nil {
		_, err = b.Cache.Remember(ctx, j.cacheKey(), disk, true)
	}
	if err != nil {
		fmt.Fprintln(j.Log, "the build's cache isn't kept:", b.Ledger.Explain(err))
		return
	}
	b.Cache.Claim(j.cacheKey(), j.Sandbox.CreatedBy, j.Base.Image)
	b.Cache.Charge(ctx)
}
