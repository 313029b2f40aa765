package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

var errTimedOut = errors.New("the command timed out and was killed")

const exitCodeHelp = `It exits with the command's own code, with 124 if --timeout ended the command,
and with 125 if the command couldn't be run.`

// execFlags say how a command runs.
type execFlags struct {
	user, workDir    string
	env              []string
	timeout          time.Duration
	interactive, tty bool
}

func withExecFlags(cmd *cobra.Command) *execFlags {
	f := &execFlags{}
	flags := cmd.Flags()
	flags.StringVarP(&f.user, "user", "u", "", "run as this `user`, a name or uid with an optional :group")
	flags.StringVarP(&f.workDir, "workdir", "w", "", "run in this `directory`")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set a variable: `NAME=VALUE`, or NAME for its value here (repeatable)")
	cmd.Annotations = map[string]string{passesExitCode: "yes"}
	return f
}

func (f *execFlags) addStreamFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVarP(&f.interactive, "interactive", "i", false, "pass on stdin even if it is a terminal; a pipe or file always is")
	flags.BoolVarP(&f.tty, "tty", "t", false, "give the command a terminal")
	flags.DurationVar(&f.timeout, "timeout", 0, "kill the command after this long")
	// The command's own flags follow its name.
	flags.SetInterspersed(false)
}

func (f *execFlags) runConfig() warren.RunConfig {
	return warren.RunConfig{User: f.user, WorkDir: f.workDir, EnvVars: pairs(f.env, os.LookupEnv)}
}

// run connects a command to this process's streams. No argv means the shell.
func (f *execFlags) run(ctx context.Context, c *client.Client, sandbox string, argv []string) error {
	command := client.Command{Argv: argv, RunConfig: f.runConfig(), Timeout: f.timeout, Stdout: os.Stdout, Stderr: os.Stderr}
	onTerminal := term.IsTerminal(int(os.Stdin.Fd()))
	tty := f.tty || len(argv) == 0 && onTerminal
	if len(argv) == 0 && !tty {
		command.Line = `exec "$0"`
	} else if len(argv) == 1 && strings.ContainsAny(argv[0], " \n|;&<>$*") {
		command.Argv = nil
		command.Line = argv[0]
	}
	if f.interactive || tty || !onTerminal {
		command.Stdin = os.Stdin
	}
	if tty {
		command.Terminal = new(terminalSize())
		if _, set := command.RunConfig.EnvVars["TERM"]; !set && os.Getenv("TERM") == "dumb" {
			command.RunConfig.EnvVars["TERM"] = "dumb"
		}
	}
	// Without this, a closed pipe would end this process and leave the command running.
	signal.Ignore(syscall.SIGPIPE)
	p, err := c.Start(ctx, sandbox, command)
	if err != nil {
		return err
	}
	if tty && onTerminal {
		restore, err := takeTerminal(ctx, p)
		if err != nil {
			return err
		}
		defer restore()
	}
	code, err := p.Wait()
	switch {
	case errors.Is(err, syscall.EPIPE):
		return ExitCode(128 + int(syscall.SIGPIPE))
	case errors.Is(err, warren.ErrTimeout):
		return fmt.Errorf("%w after %s", errTimedOut, f.timeout)
	case err == nil && code != 0:
		return ExitCode(code)
	default:
		return err
	}
}

func terminalSize() client.TerminalSize {
	cols, rows, _ := term.GetSize(int(os.Stdin.Fd()))
	return client.TerminalSize{Cols: uint16(cols), Rows: uint16(rows)}
}

// takeTerminal passes every key and change of size to the command.
func takeTerminal(ctx context.Context, p *client.Process) (restore func(), err error) {
	fd := int(os.Stdin.Fd())
	state, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("set up the terminal: %w", err)
	}
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		for range resized {
			_ = p.Resize(ctx, terminalSize())
		}
	}()
	return func() {
		signal.Stop(resized)
		close(resized)
		_ = term.Restore(fd, state)
	}, nil
}

func execCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exec [flags] SANDBOX [--] COMMAND [ARG...]",
		Short: "Run a command in a sandbox, waking it if it is stopped",
		Long: `Run a command in a sandbox, waking it if it is stopped. A command that is one
argument with spaces or shell syntax in it is given to the shell.

` + exitCodeHelp,
		Example:           "  warren exec dev python3 -V\n  warren exec dev 'ls /srv | wc -l'\n  warren exec dev sort < names.txt",
		Args:              arguments(2, -1),
		ValidArgsFunction: completing(1, sandboxNames),
	}
	f := withExecFlags(cmd)
	f.addStreamFlags(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		// Flags may also stand between the sandbox and the command.
		if err := cmd.Flags().Parse(args[1:]); err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		if cmd.Flags().NArg() == 0 {
			return fmt.Errorf("name a command; usage: %s", cmd.UseLine())
		}
		return f.run(ctx, c, args[0], cmd.Flags().Args())
	})
	return cmd
}

func shellCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "shell SANDBOX",
		Short:             "Open a shell in a sandbox",
		Args:              arguments(1, 1),
		ValidArgsFunction: completing(1, sandboxNames),
	}
	f := withExecFlags(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error { return f.run(ctx, c, args[0], nil) })
	return cmd
}
