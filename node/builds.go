package node

import (
	"context"
	"io"
	"os"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/node/blueprint"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/dockerfile"
	"github.com/warren-sandbox/warren/node/stepcache"
)

func (n *Node) openBuilders() (err error) {
	n.steps, err = stepcache.Open(stepcache.Config{Dir: n.in(stepsDir), Catalog: n.cfg.Catalog, Captures: n.captures, Grew: n.cacheGrew})
	if err != nil {
		return err
	}
	n.blueprints = &blueprint.Builder{Cache: n.steps, Sandboxes: n.Reconciler, Snapshots: n.snapshots, Captures: n.captures, Ledger: n.ledger}
	n.dockerfiles = &dockerfile.Builder{
		Cache: n.steps, Sandboxes: n.Reconciler, Snapshots: n.snapshots, Captures: n.captures, Ledger: n.ledger,
	}
	return nil
}

// PlanBlueprint reads the tar of a blueprint's files, which may be nil.
func (n *Node) PlanBlueprint(spec warren.BlueprintSpec, files io.Reader) (*blueprint.Plan, error) {
	return n.blueprints.Plan(spec, files)
}

// BuildBlueprint returns a staged capture for [Node.Keep].
func (n *Node) BuildBlueprint(ctx context.Context, p *blueprint.Plan, j blueprint.Job) (*capture.Capture, error) {
	return n.blueprints.Build(ctx, p, j)
}

// withholdsTools reports whether some node may be unable to resume a machine that has the tools disk.
func (n *Node) withholdsTools() bool {
	return n.cfg.Catalog.Clustered() && n.cfg.Catalog.Version() < catalog.ToolsSince
}

// CanBuild says why the node can't build Dockerfiles, if it can't.
func (n *Node) CanBuild() error {
	if !n.cfg.Assets.Builds {
		return warren.Errorf(warren.ErrUnsupported,
			"node %s has no BuildKit; run `sudo warren setup` there, and restart it", n.cfg.Catalog.Self())
	}
	if n.withholdsTools() {
		return warren.Errorf(warren.ErrConflict, "a build needs this release on every node; `warren node ls` shows which to upgrade")
	}
	return nil
}

// PlanDockerfile reads the tar of a build's context.
func (n *Node) PlanDockerfile(spec warren.Dockerfile, context io.Reader) (*dockerfile.Plan, error) {
	return n.dockerfiles.Plan(spec, context)
}

// BuildDockerfile writes an image's archive, for [Node.LoadImage].
func (n *Node) BuildDockerfile(
	ctx context.Context, p *dockerfile.Plan, j dockerfile.Job, archive *io.PipeWriter,
) (dockerfile.Result, error) {
	return n.dockerfiles.Build(ctx, p, j, archive)
}

// Spool keeps up to limit bytes in a file that has no name, and lasts until it is closed.
func (n *Node) Spool(r io.Reader, limit int64) (_ *os.File, size int64, err error) {
	f, err := n.captures.Scratch()
	if err != nil {
		return nil, 0, err
	}
	size, err = io.Copy(n.ledger.Writer(f), io.LimitReader(r, limit+1))
	if err == nil && size > limit {
		err = warren.Errorf(warren.ErrTooLarge, "an upload may take %s; put more in the image", bytesize.Size(limit))
	}
	if err != nil {
		_ = f.Close()
		return nil, 0, err
	}
	return f, size, nil
}
