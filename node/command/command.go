// Package command runs the node's own commands in a guest, such as the steps of a build, and says why one failed.
//
// It is implementation, and no part of Warren's Go API.
package command

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

// A [Failure] quotes this much of the end of a command's output.
const tailBytes, tailLines = 4 << 10, 20

// Failure is the error of a command that started, and didn't succeed.
type Failure struct {
	// Exited says that it ran to its end, with Code. Otherwise Cause says what came between.
	Exited bool
	Code   int
	Cause  error
	tail   []byte
}

func (f *Failure) Error() string {
	message := fmt.Sprintf("it exited with code %d", f.Code)
	if !f.Exited {
		message = f.Cause.Error()
	}
	text := strings.TrimSpace(strings.ToValidUTF8(string(f.tail), ""))
	if text == "" {
		return message
	}
	lines := strings.Split(text, "\n")
	return message + "; its output ends with:\n" + strings.Join(lines[max(len(lines)-tailLines, 0):], "\n")
}

// Run runs a command to its end, and copies all its output to log. The command must have a timeout.
func Run(ctx context.Context, agent *client.Client, e wire.Exec, log io.Writer) error {
	return run(ctx, agent, e, nil, log)
}

// Pipe is [Run] for a command whose stdout is data.
func Pipe(ctx context.Context, agent *client.Client, e wire.Exec, data, log io.Writer) error {
	e.Raw = true
	return run(ctx, agent, e, data, log)
}

func run(ctx context.Context, agent *client.Client, e wire.Exec, data, log io.Writer) error {
	// The guest isn't trusted to enforce its timeout.
	ctx, cancel := context.WithTimeout(ctx, e.Timeout+10*time.Second)
	defer cancel()
	cmd, err := agent.Exec(ctx, e)
	if err != nil {
		return err
	}
	return follow(cmd, data, log)
}

// Follow is [Run] for a command that has started.
func Follow(cmd *client.Command, log io.Writer) error { return follow(cmd, nil, log) }

func follow(cmd *client.Command, data, log io.Writer) error {
	defer cmd.Close()
	var tail []byte
	for {
		event, err := cmd.Next()
		switch {
		case err != nil || event.Kind == client.Exit:
			if len(tail) > 0 && tail[len(tail)-1] != '\n' {
				fmt.Fprintln(log)
			}
			if err == nil && event.ExitCode == 0 {
				return nil
			}
			return &Failure{Exited: err == nil, Code: event.ExitCode, Cause: err, tail: tail}
		case event.Kind == client.Stdout && data != nil:
			if _, err := data.Write(event.Data); err != nil {
				return err
			}
		default:
			_, _ = log.Write(event.Data)
			tail = append(tail, event.Data...)
			tail = tail[max(len(tail)-tailBytes, 0):]
		}
	}
}
