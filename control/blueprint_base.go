package control

import (
	"context"
	"fmt"
	"io"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/node"
)

// loadBase pulls the image to build on, or holds that of the snapshot.
func (bs *Blueprints) loadBase(
	ctx context.Context, base *catalog.Snapshot, meter *catalog.Meter, log io.Writer,
) (release func(), err error) {
	if base.ID != "" {
		if err := bs.node.Check(ctx, *base, false); err != nil {
			return nil, err
		}
		return bs.node.HoldImage(base.Image)
	}
	login, err := bs.registries.loginFor(*base)
	if err != nil {
		return nil, err
	}
	return bs.pullBase(ctx, base, login, meter, log)
}

func (bs *Blueprints) pullBase(
	ctx context.Context, base *catalog.Snapshot, login *images.Credentials, meter *catalog.Meter, log io.Writer,
) (release func(), err error) {
	fmt.Fprintln(log, "pulling", base.DockerImage)
	image, release, err := bs.metering.loadImage(ctx, node.ImageSource{Ref: base.DockerImage, Login: login}, meter, nil)
	if err == nil {
		takeImage(base, image)
	}
	return release, err
}

// acceptDockerfile returns nil for a blueprint that has none. shape is the blueprint's.
func (bs *Blueprints) acceptDockerfile(ctx context.Context, caller Caller, a Application, shape warren.Shape) (*imageBuild, error) {
	if a.Spec.Dockerfile == nil {
		return nil, nil
	}
	// What is enough to run a program may be too little to build it.
	builder := warren.Shape{
		VCPUs:           max(shape.VCPUs, bs.shapes.defaults.VCPUs),
		MemBytes:        max(shape.MemBytes, bs.shapes.defaults.MemBytes),
		FSCapacityBytes: max(shape.FSCapacityBytes, bs.shapes.defaults.FSCapacityBytes),
	}
	return bs.imageBuilder.accept(ctx, caller, imageOrder{
		spec: *a.Spec.Dockerfile, context: a.Context, builder: builder, proxyConfig: a.Spec.ProxyConfig, fresh: a.Fresh,
	})
}

// buildBase builds the image to build on, and closes its build.
func (bs *Blueprints) buildBase(
	ctx context.Context, base *catalog.Snapshot, build *imageBuild, meter *catalog.Meter, log io.Writer,
) (buildKey string, release func(), err error) {
	defer build.close(ctx)
	image, err := bs.imageBuilder.image(ctx, build, meter, log)
	if err != nil {
		return "", nil, err
	}
	takeImage(base, image.Image)
	return image.key, image.release, nil
}
