package blueprint

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/command"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	defaultReadyWait = 5 * time.Minute
	// tellEvery is how often the log says why the check still fails.
	tellEvery = 15 * time.Second
)

func shell(line string, run warren.RunConfig, limit time.Duration) wire.Exec {
	return wire.Exec{Command: line, Run: run, Timeout: limit, CloseStdin: true}
}

// start leaves the start command running, and returns once the readiness check passes.
func start(ctx context.Context, guest *client.Client, spec catalog.Startup, run warren.RunConfig, log io.Writer) error {
	// This also brings what every first command needs into the memory that clones
	// share. In an image with no shell it fails for root too.
	probe := func(run warren.RunConfig) error {
		nothing := shell(":", run, time.Minute)
		nothing.Login = spec.Login
		return command.Run(ctx, guest, nothing, io.Discard)
	}
	if err := probe(run); err != nil && probe(warren.RunConfig{}) == nil {
		return failed(ctx, "run a command with the blueprint's settings", err)
	}
	var following sync.WaitGroup
	defer following.Wait()
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if spec.Command != "" {
		heading := "start: " + firstLine(spec.Command)
		fmt.Fprintln(log, heading)
		cmd, err := guest.Exec(waiting, reconcile.StartCommand(spec, run))
		if err != nil {
			return failed(ctx, heading, err)
		}
		following.Go(func() {
			// One that ends well has left a daemon, or had only a cache to warm.
			if err := command.Follow(cmd, log); err != nil {
				stop(failed(ctx, heading, err))
			}
		})
	}
	if spec.Ready == "" {
		return nil
	}
	heading, limit := "ready: "+firstLine(spec.Ready), cmp.Or(time.Duration(spec.ReadyTimeoutSeconds)*time.Second, defaultReadyWait)
	fmt.Fprintln(log, heading)
	var last error
	told := time.Now()
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		err := command.Run(waiting, guest, reconcile.ReadyCommand(spec, run, max(time.Until(deadline), time.Millisecond)), io.Discard)
		if err == nil || vmm.Sleep(waiting, 250*time.Millisecond) != nil {
			return context.Cause(waiting)
		}
		// The try that the deadline cuts off says the least.
		if last == nil || time.Now().Before(deadline) {
			last = err
		}
		if time.Since(told) > tellEvery {
			told = time.Now()
			fmt.Fprintf(log, "not ready yet: %v\n", last)
		}
	}
	return failed(ctx, heading, fmt.Errorf("it didn't succeed within %s; at its last try, %w", limit, last))
}
