package mcp

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

const (
	maxCommandSeconds = 3600
	// maxSaved bounds what is held of each stream, to be saved in the sandbox if it is too long to show.
	maxSaved = 4 << 20
)

const timeoutHelp = "When to kill it. Your own client may give up after about a minute, so put longer work in the background."

func commandTools() []tool {
	return []tool{define(about{
		name: "run_command", title: "Run a command", effect: runs,
		arguments: map[string]string{"timeout_seconds": timeoutHelp},
		numbers:   map[string]number{"timeout_seconds": {1, maxCommandSeconds, int64(patience.Seconds())}},
		description: "Run a shell command in a sandbox, and return its exit code, stdout and stderr. " +
			"Use it also to list, search and edit files. " +
			"Each call has a new shell with no terminal and no input, so cd and exported variables don't carry over. " +
			"Start a server or a long job in the background, as in `nohup CMD >/tmp/job.log 2>&1 &`, and read its log later. " +
			"A stream over 16 KiB loses its middle, and the result names a file that has it.",
	}, Caller.runCommand)}
}

type commandArgs struct {
	inSandbox
	Command string `json:"command" jsonschema:"The command, for bash, or for sh in an image without it. It may have several lines."`
	Timeout int    `json:"timeout_seconds,omitempty"`
}

func (c Caller) runCommand(ctx context.Context, args commandArgs) (result, error) {
	var stdout, stderr output
	p, err := c.API.Start(ctx, args.Sandbox, client.Command{
		Line: args.Command, Timeout: time.Duration(args.Timeout) * time.Second, Stdout: &stdout, Stderr: &stderr,
	})
	if err != nil {
		return nil, err
	}
	code, err := p.Wait()
	outcome, canSave := fmt.Sprint("Exit code ", code), p.Cause() != warren.ExitStopped
	if cause := p.Cause(); cause != "" {
		outcome += fmt.Sprintf(" (%s)", cause)
	}
	switch {
	case err == nil:
	case errors.Is(err, warren.ErrTimeout):
		outcome = fmt.Sprintf("The command was killed at its timeout of %d s. Raise timeout_seconds, or run it in the background.", args.Timeout)
	case errors.Is(err, client.ErrOutputLost):
		outcome += ", but " + err.Error()
	case ctx.Err() != nil:
		return nil, err
	case errors.Is(err, warren.ErrConflict):
		outcome, canSave = "The command didn't finish: "+clip(err.Error(), maxError, ""), false
	default:
		// The sandbox may have been stopped, and an upload would start it.
		outcome, canSave = "The command's outcome is unknown: "+clip(err.Error(), maxError, ""), false
	}
	show := func(name string, o *output) string {
		advice := redirectAdvice
		if o.size > maxStream && canSave {
			advice = c.save(ctx, args.Sandbox, name, o)
		}
		return section(name, o.abridged(advice))
	}
	r := say(outcome + show("stdout", &stdout) + show("stderr", &stderr))
	r.IsError = err != nil
	return r, nil
}

const redirectAdvice = "To see everything, run it again with its output sent to a file."

// save puts a stream in the sandbox, since a command may not be safe to run twice. It returns what to tell the model.
func (c Caller) save(ctx context.Context, sandbox, name string, o *output) string {
	path := fmt.Sprintf("/tmp/warren-%s.%s", strings.ToLower(rand.Text()[:10]), name)
	if err := c.API.Upload(ctx, sandbox, path, bytes.NewReader(o.start), client.UploadOptions{Mode: 0o600}); err != nil {
		return fmt.Sprintf("They couldn't be saved: %.200s. %s", err, redirectAdvice)
	} else if o.size > maxSaved {
		return fmt.Sprintf("The first %d MiB are in %s in the sandbox. %s", maxSaved>>20, path, redirectAdvice)
	}
	return fmt.Sprintf("All of it is in %s in the sandbox: use read_file, or grep it.", path)
}

// output keeps the two ends of a stream of any length.
type output struct {
	start, end []byte
	size       int64
}

func (o *output) Write(p []byte) (int, error) {
	o.size += int64(len(p))
	o.start = append(o.start, p[:min(len(p), maxSaved-len(o.start))]...)
	o.end = append(o.end, p...)
	o.end = o.end[max(0, len(o.end)-maxStream):]
	return len(p), nil
}

// abridged leaves out the middle of a long stream. advice says how to get that.
func (o *output) abridged(advice string) string {
	if o.size <= maxStream {
		return readable(string(o.start))
	}
	return abridge(string(o.start[:maxStream]), string(o.end), o.size, maxStream, advice)
}
