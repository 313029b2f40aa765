package control

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/singleflight"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/jupyter"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/blueprint"
)

// jupyterSnapshot builds [warren.JupyterSnapshot], as a blueprint of the system's, when it is first asked for.
type jupyterSnapshot struct {
	catalog *catalog.Catalog
	tasks   *tasks
	log     *slog.Logger

	blueprints *Blueprints

	building singleflight.Group
	// checked says that this process has found the snapshot up to date, or has built it.
	checked atomic.Bool
}

// ensureFor returns once the snapshot is there, if ref names it. The build goes on if ctx ends first.
func (j *jupyterSnapshot) ensureFor(ctx context.Context, ref string) error {
	if strings.TrimSuffix(ref, ":"+defaultTag) != warren.JupyterSnapshot {
		return nil
	}
	if _, ok := j.current(); ok && j.checked.Load() {
		return nil
	}
	outcome := j.building.DoChan("", func() (any, error) {
		done := make(chan error, 1)
		if !j.tasks.start(func() { done <- j.ensure(j.tasks.ctx) }) {
			return nil, errClosing
		}
		return nil, <-done
	})
	select {
	case result := <-outcome:
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// current returns the version that is in use. It is not ok if there is none, or no node that is present has it.
func (j *jupyterSnapshot) current() (_ catalog.Snapshot, ok bool) {
	s, err := j.blueprints.snapshotFinder.findBlueprint(Caller{User: systemUser}, warren.JupyterSnapshot)
	return s, err == nil && (!j.catalog.Clustered() || len(j.catalog.Present(s.Holders)) > 0)
}

func (j *jupyterSnapshot) ensure(ctx context.Context) error {
	bs := j.blueprints
	spec, files := jupyter.Blueprint()
	version := digest.FromString(fmt.Sprint(spec.Start, spec.Ready, bs.shapes.defaults, digest.FromBytes(files))).Encoded()
	last, ok := j.current()
	image, release, err := bs.metering.node.LoadImage(ctx, node.ImageSource{Jupyter: true}, nil)
	if err != nil && ok {
		j.checked.Store(true)
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	// Each node builds its own image, so in a cluster those differ.
	same := ok && last.Blueprint.Key == version && (j.catalog.Clustered() || last.Image == image.ID)
	if !same || bs.node.Outdated(last) || bs.node.Check(ctx, last, true) != nil {
		var base catalog.Snapshot
		takeImage(&base, image)
		if err := j.build(ctx, spec, files, base, version); err != nil {
			return fmt.Errorf("build %s: %w", warren.JupyterSnapshot, err)
		}
	}
	j.checked.Store(true)
	return nil
}

func (j *jupyterSnapshot) build(ctx context.Context, spec warren.BlueprintSpec, files []byte, base catalog.Snapshot, version string) error {
	bs, system, began := j.blueprints, Caller{User: systemUser}, time.Now()
	s, err := bs.drafts.describeVersion(system, NewSnapshot{Name: spec.Name, Description: spec.Description, Shared: true})
	if err != nil {
		return err
	}
	if err := bs.size(&s, base, warren.Shape{}); err != nil {
		return err
	}
	builder, err := bs.builderFor(system, &s, base, nil)
	if err != nil {
		return err
	}
	plan, err := bs.node.PlanBlueprint(spec, bytes.NewReader(files))
	if err != nil {
		return err
	}
	defer plan.Close()
	defer bs.node.Collect()
	layOn(&s, base)
	s.RunConfig = base.RunConfig.With(spec.RunConfig)
	s.Blueprint, s.Startup = catalog.Blueprint{Key: version}, plan.Startup()
	builder.RunConfig = s.RunConfig
	staged, err := bs.node.BuildBlueprint(ctx, plan, blueprint.Job{Base: base, Sandbox: builder, Log: io.Discard})
	if err != nil {
		return err
	}
	return bs.metering.keep(ctx, &s, staged, func() error {
		j.log.Info("built "+spec.Name, "seconds", time.Since(began).Seconds())
		markReady(&s)
		return j.catalog.CreateSnapshot(catalog.WaitForOutcome(ctx), s)
	})
}
