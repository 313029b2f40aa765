package dockerfile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/command"
)

const (
	// buildLimit ends a build that would otherwise hold a machine for ever.
	buildLimit = 6 * time.Hour

	contextDir = "/var/lib/ext4/context"
	// These two are in memory, so the cache never holds them.
	dockerfileDir = "/dev/shm/dockerfile"
	secretsDir    = "/dev/shm/secrets"
)

// startDaemon keeps the settings of steps in memory, since a secret can be among their variables.
const startDaemon = `mkdir -p /dev/shm/executor /var/lib/buildkit/runc-overlayfs &&
	ln -sfn /dev/shm/executor /var/lib/buildkit/runc-overlayfs/executor &&
	exec buildkitd --oci-worker=true --containerd-worker=false --oci-worker-snapshotter=overlayfs`

var (
	// errRefused means that BuildKit ran, and its log says why there is no image.
	errRefused     = errors.New("BuildKit failed")
	errDaemonEnded = errors.New("BuildKit's daemon ended")
)

// buildKit runs the tools disk's BuildKit in a machine.
type buildKit struct {
	agent *client.Client
	run   warren.RunConfig
}

func (k buildKit) exec(argv ...string) wire.Exec {
	run := k.run.With(warren.RunConfig{EnvVars: map[string]string{"PATH": wire.ToolsBin + ":/usr/sbin:/usr/bin:/sbin:/bin"}})
	return wire.Exec{Argv: argv, Run: run, Timeout: buildLimit, CloseStdin: true}
}

// build writes a plan's image to archive.
func (k buildKit) build(ctx context.Context, p *Plan, fresh bool, archive, log io.Writer) error {
	var daemon sync.WaitGroup
	defer daemon.Wait()
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	daemon.Go(func() {
		// It runs on once nothing follows it, so that it can finish with its cache.
		err := command.Run(running, k.agent, k.exec("sh", "-c", startDaemon), io.Discard)
		stop(fmt.Errorf("%w: %w", errDaemonEnded, cmp.Or(err, errors.New("it exited with code 0"))))
	})
	err := k.sendInputs(running, p)
	if err != nil {
		err = fmt.Errorf("send the context to the builder: %w", err)
	} else {
		err = command.Pipe(running, k.agent, k.exec(buildctl(p, fresh)...), archive, log)
	}
	failure, ran := errors.AsType[*command.Failure](err)
	switch {
	case err == nil:
		return nil
	case running.Err() != nil:
		return warren.Errorf(warren.ErrBootFailed, "%w", context.Cause(running))
	case failure == err && failure.Exited: //nolint:errorlint // One that is wrapped is not buildctl's.
		return errRefused
	case ran:
		return warren.Errorf(warren.ErrBootFailed, "%v", err)
	}
	return err
}

func buildctl(p *Plan, fresh bool) []string {
	from := contextDir
	if p.spec.Content != "" {
		from = dockerfileDir
	}
	argv := []string{
		"buildctl", "--wait", "--timeout", "600", "build", "--progress", "plain", "--frontend", "dockerfile.v0",
		"--local", "context=" + contextDir, "--local", "dockerfile=" + from,
		// The node would only undo any compression.
		"--output", "type=oci,compression=uncompressed",
	}
	if fresh {
		argv = append(argv, "--no-cache")
	}
	if p.spec.Target != "" {
		argv = append(argv, "--opt", "target="+p.spec.Target)
	}
	for _, name := range slices.Sorted(maps.Keys(p.spec.Args)) {
		argv = append(argv, "--opt", "build-arg:"+name+"="+p.spec.Args[name])
	}
	for _, id := range slices.Sorted(maps.Keys(p.spec.Secrets)) {
		argv = append(argv, "--secret", "id="+id+",src="+secretsDir+"/"+id)
	}
	return argv
}

func (k buildKit) sendInputs(ctx context.Context, p *Plan) error {
	if err := k.sendContext(ctx, p); err != nil {
		return err
	}
	files := map[string][]byte{}
	for id, value := range p.spec.Secrets {
		files[secretsDir+"/"+id] = value
	}
	dir := contextDir
	if p.spec.Content != "" {
		dir = dockerfileDir
		files[dir+"/Dockerfile"] = []byte(p.spec.Content)
	}
	if p.spec.Ignore != nil {
		// BuildKit takes an empty file for none.
		files[dir+"/Dockerfile.dockerignore"] = []byte(*p.spec.Ignore + "\n")
	}
	for path, content := range files {
		if _, err := k.agent.UploadUnsynced(ctx, path, 0o600, warren.RunConfig{}, bytes.NewReader(content)); err != nil {
			return err
		}
	}
	return nil
}

func (k buildKit) sendContext(ctx context.Context, p *Plan) error {
	e := k.exec("sh", "-c", strings.ReplaceAll("rm -rf DIR && mkdir DIR && tar -xpC DIR --warning=no-timestamp", "DIR", contextDir))
	e.CloseStdin = false
	ctx, cancel := context.WithTimeout(ctx, buildLimit)
	defer cancel()
	cmd, err := k.agent.Exec(ctx, e)
	if err != nil {
		return err
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	defer cancel()
	sending.Go(func() {
		// If this fails, tar does too, and says more.
		_ = k.agent.Input(ctx, cmd.ID, io.NewSectionReader(p.context, 0, math.MaxInt64), true)
	})
	return command.Follow(cmd, io.Discard)
}

// removeInputs leaves only BuildKit's own files on the disk.
func (k buildKit) removeInputs(ctx context.Context) error {
	return command.Run(ctx, k.agent, k.exec("rm", "-rf", contextDir), io.Discard)
}
