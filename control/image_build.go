package control

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node/dockerfile"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	maxBuildArgs    = 1000
	maxBuildSecrets = 100
	// maxSecretBytes is BuildKit's own limit.
	maxBuildSecretBytes = 500 << 10
)

var buildSecretID = regexp.MustCompile(`^\w[\w.-]{0,127}$`)

// imageBuilder gets the image of a Dockerfile, for a build or a blueprint.
type imageBuilder struct {
	catalog *catalog.Catalog
	node    imageBuildNode
	egress  egressRules

	shapes         *shapes
	snapshotFinder *snapshotFinder
	proxyConfigs   *proxyConfigs
	metering       *metering
}

// imageBuildNode is what [imageBuilder] needs of this node.
type imageBuildNode interface {
	// CanBuild says why the node can't build Dockerfiles, if it can't.
	CanBuild() error
	PlanDockerfile(spec warren.Dockerfile, context io.Reader) (*dockerfile.Plan, error)
	BuildDockerfile(ctx context.Context, p *dockerfile.Plan, j dockerfile.Job, archive *io.PipeWriter) (dockerfile.Result, error)
	ImageOf(context.Context, catalog.Snapshot) (image images.Image, release func(), err error)
}

// imageOrder is a request for the image of a Dockerfile.
type imageOrder struct {
	spec    warren.Dockerfile
	context io.Reader
	// builder is the size of the machine, where zero takes the default.
	builder     warren.Shape
	proxyConfig *warren.ProxyConfig
	// fresh runs every step again, and pull has BuildKit run even if the image is at hand.
	fresh, pull bool
}

// imageBuild is an order that has been accepted. Close it when it is over.
type imageBuild struct {
	plan *dockerfile.Plan
	job  dockerfile.Job
	pull bool
	// hold has the context's share of the user's quota, and the machine's.
	hold *catalog.Hold
}

func (b *imageBuild) close(ctx context.Context) {
	b.plan.Close()
	b.hold.Release(ctx)
}

// builtImage is an image that stays on the node until release.
type builtImage struct {
	images.Image
	// key is for [catalog.Snapshot.BuildKey].
	key     string
	release func()
}

// accept checks an order, and reads its context.
func (ib *imageBuilder) accept(ctx context.Context, caller Caller, order imageOrder) (*imageBuild, error) {
	if err := checkDockerfile(order.spec); err != nil {
		return nil, err
	}
	job, err := ib.describe(caller, order)
	if err != nil {
		return nil, err
	}
	if err := ib.node.CanBuild(); err != nil {
		return nil, err
	}
	hold := ib.catalog.Hold(uuid.NewString(), caller.User, warren.UsageBuilds)
	plan, err := ib.node.PlanDockerfile(order.spec, &meteredReader{ctx: ctx, r: order.context, meter: hold.Meter()})
	if err != nil {
		hold.Release(ctx)
		return nil, err
	}
	return &imageBuild{plan: plan, job: job, pull: order.pull, hold: hold}, nil
}

func (ib *imageBuilder) describe(caller Caller, order imageOrder) (dockerfile.Job, error) {
	if order.proxyConfig != nil && order.proxyConfig.Approvals {
		return dockerfile.Job{}, errBuildApprovals
	}
	base, err := ib.snapshotFinder.findUsable(caller, "")
	if err != nil {
		return dockerfile.Job{}, err
	}
	shape, err := ib.shapes.check(warren.Shape{
		VCPUs:           cmp.Or(order.builder.VCPUs, ib.shapes.defaults.VCPUs),
		MemBytes:        cmp.Or(order.builder.MemBytes, ib.shapes.defaults.MemBytes),
		FSCapacityBytes: cmp.Or(order.builder.FSCapacityBytes, ib.shapes.defaults.FSCapacityBytes),
	})
	if err != nil {
		return dockerfile.Job{}, warren.Invalidf("builder", "the builder's size: %w", err)
	}
	spec := sandbox.Spec{Name: "builder", Shape: shape, SnapshotID: base.ID}
	builder := sandbox.New("", spec, ib.catalog.Self(), caller.User, time.Now().UTC())
	if err := ib.proxyConfigs.set(caller, &builder, order.proxyConfig); err != nil {
		return dockerfile.Job{}, err
	}
	if err := ib.egress.CheckRuleOfTwo(builder); err != nil {
		return dockerfile.Job{}, err
	}
	builder.RunConfig = outbound.RunConfigOf(builder, base)
	return dockerfile.Job{Base: base, Sandbox: builder, Sensitive: ib.egress.Marked(builder), Fresh: order.fresh}, nil
}

func checkDockerfile(d warren.Dockerfile) error {
	switch {
	case d.Content != "" && strings.TrimSpace(d.Content) == "":
		return warren.Invalidf("dockerfile.content", "the Dockerfile is empty")
	case len(d.Target) > 256 || strings.ContainsRune(d.Target, 0):
		return warren.Invalidf("dockerfile.target", "%.80q can't be the name of a stage", d.Target)
	case len(d.Args) > maxBuildArgs:
		return warren.Invalidf("dockerfile.args", "a build may have %d arguments", maxBuildArgs)
	case len(d.Secrets) > maxBuildSecrets:
		return warren.Invalidf("dockerfile.secrets", "a build may have %d secrets", maxBuildSecrets)
	}
	size := 0
	for name, value := range d.Args {
		size += len(name) + len(value)
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) || size > maxCommandBytes {
			return warren.Invalidf("dockerfile.args",
				"build argument %.80q must have a name without \"=\", and no NUL byte, and all may take %d KiB", name, maxCommandBytes>>10)
		}
	}
	for id, value := range d.Secrets {
		if !buildSecretID.MatchString(id) || len(value) > maxBuildSecretBytes {
			return warren.Invalidf("dockerfile.secrets",
				"secret %.80q must have an id of up to 128 letters, digits and . _ -, and may take %d KiB", id, maxBuildSecretBytes>>10)
		}
	}
	return nil
}

// image returns that of the user's last build from the same inputs, or else runs BuildKit. meter takes the storage for it.
func (ib *imageBuilder) image(ctx context.Context, b *imageBuild, meter *catalog.Meter, log io.Writer) (builtImage, error) {
	key := b.plan.Key(b.job)
	if last, found := ib.lastBuilt(b.job.Sandbox.CreatedBy, key); found && !b.job.Fresh && !b.pull {
		image, release, err := ib.node.ImageOf(ctx, last)
		if err == nil {
			fmt.Fprintf(log, "nothing has changed since the build of %s, so its image is reused\n", last.Name)
			return builtImage{Image: image, key: key, release: release}, nil
		}
	}
	if err := b.hold.Add(ctx, catalog.MachineUsage(b.job.Sandbox.Shape, 1)); err != nil {
		return builtImage{}, err
	}
	b.job.Log = log
	var result dockerfile.Result
	image, release, err := ib.metering.importFrom(ctx, meter, b.job.Sensitive, func(ctx context.Context, archive *io.PipeWriter) (err error) {
		result, err = ib.node.BuildDockerfile(ctx, b.plan, b.job, archive)
		return err
	})
	if !result.Repeatable {
		key = ""
	}
	return builtImage{Image: image, key: key, release: release}, err
}

func (ib *imageBuilder) lastBuilt(user, key string) (last catalog.Snapshot, found bool) {
	for _, s := range ib.catalog.SnapshotsOf(user) {
		if s.BuildKey == key && s.Status == warren.SnapshotReady && s.CreatedAt.After(last.CreatedAt) {
			last = s
		}
	}
	return last, last.ID != ""
}

var errBuildApprovals = warren.Invalidf("proxy_config.approvals", "a build can't wait for approvals; give it an allow_list")
