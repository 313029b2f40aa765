package client

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/warren-sandbox/warren"
)

// maxCaptured bounds each stream that [Client.Run] holds in memory.
const maxCaptured = 64 << 20

// Command is a program to run in a sandbox. Its streams carry any bytes unchanged,
// but for a last line on stderr if it has a [Result.Cause].
type Command struct {
	// Argv is the program and its arguments, run with no shell.
	Argv []string
	// Line is run by the shell, instead of Argv. With neither, a Terminal gets the shell itself.
	Line string
	// Shell is /bin/bash if empty, or sh in an image without it.
	Shell string
	// RunConfig is laid over the sandbox's.
	RunConfig warren.RunConfig
	// Timeout kills the command with a [warren.ErrTimeout]. It is rounded up to seconds. Zero means none.
	Timeout time.Duration

	// Stdin is read until it ends or the command does; a Read that is blocked
	// then is left to return by itself. Nil is an empty input.
	Stdin io.Reader
	// Stdout and Stderr are written by one goroutine. While a Write blocks, so does the command.
	Stdout, Stderr io.Writer
	// Terminal runs the command on a pseudo-terminal of that size, and all its output goes to Stdout.
	Terminal *TerminalSize
}

// TerminalSize counts characters.
type TerminalSize struct {
	Cols, Rows uint16
}

// Result is what a command left.
type Result struct {
	// Stdout and Stderr are empty for a stream that went to the command's own writer.
	Stdout, Stderr string
	// ExitCode is 128+n for a command that signal n ended.
	ExitCode int
	// Cause is set if something ended the command, and the last line of its stderr then says so in words.
	Cause warren.ExitCause
}

// Run runs a command to its end, as [Client.Start] does, and collects up to
// 64 MiB of each stream that has no writer. An exit code other than zero is no
// error. With an error, the result holds the output so far.
func (c *Client) Run(ctx context.Context, sandbox string, cmd Command) (Result, error) {
	var stdout, stderr capture
	if cmd.Stdout == nil {
		cmd.Stdout = &stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &stderr
	}
	p, err := c.Start(ctx, sandbox, cmd)
	if err != nil {
		return Result{ExitCode: -1}, err
	}
	code, err := p.Wait()
	return Result{Stdout: stdout.text.String(), Stderr: stderr.text.String(), ExitCode: code, Cause: p.Cause()}, err
}

type capture struct{ text strings.Builder }

func (c *capture) Write(p []byte) (int, error) {
	if c.text.Len()+len(p) > maxCaptured {
		return 0, fmt.Errorf("the output is over %d MiB; stream it to Command.Stdout and Command.Stderr", maxCaptured>>20)
	}
	return c.text.Write(p)
}

// execute is the message that starts a command.
type execute struct {
	Type       string           `json:"type"`
	ID         string           `json:"command_id"`
	Encoding   string           `json:"encoding"`
	Argv       []string         `json:"argv,omitempty"`
	Line       string           `json:"command,omitempty"`
	Shell      string           `json:"shell,omitempty"`
	RunConfig  warren.RunConfig `json:"run_config,omitzero"`
	Timeout    int64            `json:"timeout_seconds"`
	CloseStdin bool             `json:"close_stdin,omitempty"`
	PTY        bool             `json:"pty,omitempty"`
	Cols       uint16           `json:"cols,omitempty"`
	Rows       uint16           `json:"rows,omitempty"`
}

func (cmd Command) message(id string) (execute, error) {
	m := execute{
		Type: "execute", ID: id, Encoding: "base64",
		Argv: cmd.Argv, Line: cmd.Line, Shell: cmd.Shell, RunConfig: cmd.RunConfig,
		Timeout: seconds(cmd.Timeout), CloseStdin: cmd.Stdin == nil && cmd.Terminal == nil,
	}
	if t := cmd.Terminal; t != nil {
		m.PTY = true
		m.Cols, m.Rows = t.Cols, t.Rows
	}
	if cmd.Timeout < 0 {
		return m, warren.Invalidf("timeout_seconds", "the timeout %s is negative; use 0 for none", cmd.Timeout)
	}
	// JSON would swap a stray byte for U+FFFD, and another command would run.
	texts := append([]string{cmd.Line, cmd.RunConfig.WorkDir}, cmd.Argv...)
	for name, value := range cmd.RunConfig.EnvVars {
		texts = append(texts, name+"="+value)
	}
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return m, warren.Errorf(warren.ErrInvalid,
				"%.40q is not UTF-8, which a command and its environment must be; pass such bytes on stdin or in a file", text)
		}
	}
	return m, nil
}
