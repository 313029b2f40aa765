package blueprint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	defaultReadyWait = 5 * time.Minute
	// tellEvery is how often the log says why the check still fails.
	tellEvery = 15 * time.Second
	// An error quotes this much of the end of a command's output.
	tailBytes, tailLines = 4 << 10, 20
)

func shell(command string, run warren.RunConfig, limit time.Duration) wire.Exec {
	return wire.Exec{Command: command, Run: run, Timeout: limit, CloseStdin: true}
}

// start leaves the start command running, and returns once the readiness check passes.
func start(ctx context.Context, guest *client.Client, spec warren.BlueprintSpec, run warren.RunConfig, log io.Writer) error {
	// This also brings what every first command needs into the memory that clones
	// share. In an image with no shell it fails for root too.
	probe := func(run warren.RunConfig) error { return follow(ctx, guest, shell(":", run, time.Minute), io.Discard) }
	if err := probe(run); err != nil && probe(warren.RunConfig{}) == nil {
		return failed(ctx, "run a command with the blueprint's settings", err)
	}
	var following sync.WaitGroup
	defer following.Wait()
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if spec.Start != "" {
		heading := "start: " + firstLine(spec.Start)
		fmt.Fprintln(log, heading)
		cmd, err := guest.Exec(waiting, wire.Exec{ID: reconcile.StartCommandID, Command: spec.Start, Run: run, Background: true, TTL: wire.Never})
		if err != nil {
			return failed(ctx, heading, err)
		}
		following.Go(func() {
			// One that ends well has left a daemon, or had only a cache to warm.
			if err := drain(cmd, log); err != nil {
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
		err := follow(waiting, guest, shell(spec.Ready, run, max(time.Until(deadline), time.Millisecond)), io.Discard)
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

// follow runs a command to its end.
func follow(ctx context.Context, guest *client.Client, e wire.Exec, log io.Writer) error {
	// The guest isn't trusted to enforce its timeout.
	ctx, cancel := context.WithTimeout(ctx, e.Timeout+10*time.Second)
	defer cancel()
	cmd, err := guest.Exec(ctx, e)
	if err != nil {
		return err
	}
	return drain(cmd, log)
}

// drain copies a command's output to log. If it fails, the error ends with its last lines.
func drain(cmd *client.Command, log io.Writer) error {
	defer cmd.Close()
	var tail []byte
	for {
		event, err := cmd.Next()
		if err == nil && event.Kind != client.Exit {
			_, _ = log.Write(event.Data)
			tail = append(tail, event.Data...)
			tail = tail[max(len(tail)-tailBytes, 0):]
			continue
		}
		if len(tail) > 0 && tail[len(tail)-1] != '\n' {
			fmt.Fprintln(log)
		}
		if err == nil && event.ExitCode == 0 {
			return nil
		}
		message := fmt.Sprintf("it exited with code %d", event.ExitCode)
		if err != nil {
			message = err.Error()
		}
		if text := strings.TrimSpace(strings.ToValidUTF8(string(tail), "")); text != "" {
			lines := strings.Split(text, "\n")
			message += "; its output ends with:\n" + strings.Join(lines[max(len(lines)-tailLines, 0):], "\n")
		}
		return errors.New(message)
	}
}
