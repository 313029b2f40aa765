package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/command"
	"github.com/warren-sandbox/warren/sandbox"
)

// exportLimit ends an export that a guest would otherwise keep open for ever.
const exportLimit = 2 * time.Hour

// export makes a snapshot of an image that Docker has in a sandbox. It is returned building.
func (c *Captures) export(
	ctx context.Context, caller Caller, s catalog.Snapshot, sb sandbox.Record, n NewCapture,
) (warren.Snapshot, error) {
	switch {
	case n.IncludeMemory:
		return warren.Snapshot{}, warren.Invalidf("include_memory", "an image has no memory; give include_memory or docker_image, not both")
	case len(n.DockerImage) > 1024 || strings.ContainsRune(n.DockerImage, 0):
		return warren.Snapshot{}, warren.Invalidf("docker_image", "%.80q can't be the name of an image", n.DockerImage)
	}
	source, err := c.catalog.Snapshot(sb.SnapshotID)
	if err != nil {
		return warren.Snapshot{}, err
	}
	if n.includes("env_vars") {
		s.RunConfig = warren.RunConfig{EnvVars: sb.OwnRunConfig(source.RunConfig).EnvVars}.With(s.RunConfig)
	}
	if err := c.carrySettings(&s, sb, source, n); err != nil {
		return warren.Snapshot{}, err
	}
	if err := c.catalog.CreateSnapshot(catalog.WaitForOutcome(ctx), s); err != nil {
		return warren.Snapshot{}, err
	}
	c.builder.startWork(s.ID, "exporting the image from the sandbox", func(ctx context.Context, progress func(string)) {
		err := c.takeExported(ctx, s, sb, n)
		if err == nil {
			err = c.builder.run(ctx, s.ID, progress)
		}
		c.builder.finish(ctx, s.ID, err)
	})
	return c.snapshots.show(caller, s), nil
}

// takeExported loads the image, and commits it as the snapshot's.
func (c *Captures) takeExported(ctx context.Context, s catalog.Snapshot, sb sandbox.Record, n NewCapture) error {
	hold := c.metering.holdFor(s)
	defer hold.Release(ctx)
	// It can hold anything that the sandbox has seen.
	const private = true
	image, release, err := c.metering.importFrom(ctx, hold.Meter(), private, func(ctx context.Context, archive *io.PipeWriter) error {
		return c.dockerSave(ctx, sb, n.DockerImage, archive)
	})
	if err != nil {
		return err
	}
	defer release()
	// It may have been marked while the image was on its way. One that has gone since can't tell.
	sb, err = c.catalog.Sandbox(sb.ID)
	if err != nil {
		return fmt.Errorf("the sandbox was deleted before its image was saved: %w", err)
	}
	_, err = c.catalog.UpdateSnapshot(ctx, s.ID, func(s *catalog.Snapshot) error {
		takeImage(s, image)
		c.carryMarks(s, sb)
		s.ImageConfig = n.ImageConfig.over(s.ImageConfig)
		return checkRunConfig(s.RunConfig)
	})
	return err
}

var imageID = regexp.MustCompile(`^[0-9a-f]{12,64}$`)

// oneImage gives a name the tag that `docker run` would. `docker save` takes a name without one for all its tags.
func oneImage(name string) string {
	if strings.Contains(path.Base(name), ":") || imageID.MatchString(name) {
		return name
	}
	return name + ":latest"
}

func (c *Captures) dockerSave(ctx context.Context, sb sandbox.Record, image string, archive io.Writer) error {
	agent, release, err := c.node.Use(ctx, sb.ID)
	if err != nil {
		return err
	}
	defer release()
	// The sandbox's own variables may lead to a client and a daemon of its own.
	dirs := cmp.Or(sb.RunConfig.EnvVars["PATH"], "/usr/local/bin:/usr/bin:/bin") + ":" + wire.ToolsBin
	run := warren.RunConfig{EnvVars: sb.RunConfig.EnvVars}.With(warren.RunConfig{EnvVars: map[string]string{"PATH": dirs}})
	err = command.Pipe(ctx, agent, wire.Exec{
		Argv: []string{"docker", "save", "--", oneImage(image)}, Run: run, Timeout: exportLimit, CloseStdin: true, KillOnDisconnect: true,
	}, archive, io.Discard)
	if err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return fmt.Errorf("run `docker save %.200s` in sandbox %q: %w", image, sb.Name, err)
	}
	return err
}
