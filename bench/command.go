package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

const firstLine, firstOutput = "echo ready", "ready\n"

// identity is for a guest that has no node.
func identity() wire.Identity {
	return wire.Identity{Hostname: "bench-" + rand.Text()[:12], MachineID: uuid.NewString()}
}

func runFirst(ctx context.Context, agent *client.Client, run warren.RunConfig) error {
	output, err := runLine(ctx, agent, run, firstLine)
	if err == nil && output != firstOutput {
		return fmt.Errorf("the first command gave %q", output)
	}
	return err
}

// runLine sends the guest what the API does for a command.
func runLine(ctx context.Context, agent *client.Client, run warren.RunConfig, line string) (string, error) {
	return runExec(ctx, agent, wire.Exec{Command: line, Shell: "/bin/bash", Run: run})
}

func runExec(ctx context.Context, agent *client.Client, exec wire.Exec) (output string, _ error) {
	exec.ID = uuid.NewString()
	exec.Raw, exec.CloseStdin = true, true
	exec.IdleTimeout, exec.TTL = time.Hour, 10*time.Minute
	cmd, err := agent.Exec(ctx, exec)
	if err != nil {
		return "", err
	}
	defer cmd.Close()
	for {
		event, err := cmd.Next()
		output += string(event.Data)
		if err != nil || event.Kind == client.Exit {
			return output, err
		}
	}
}
