package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// Exit codes of commands that otherwise exit with the guest's, as timeout(1) and env(1) have them.
const (
	exitTimedOut    = 124
	exitWarrenFault = 125
	exitInterrupted = 130
)

// passesExitCode marks, among a command's annotations, one that exits with the guest's code.
const passesExitCode = "passes-exit-code"

// ExitCode is an error that sets the program's exit code, and needs no message.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Execute runs the command that the process's arguments name, until it ends or a signal comes.
// It prints any error, and returns the exit code.
func Execute(root *cobra.Command) int {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// Under nohup it stays ignored.
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	// A second signal then ends the program at once.
	context.AfterFunc(ctx, stop)
	cmd, err := root.ExecuteContextC(ctx)
	return report(ctx, cmd, err)
}

// ReportErrorsPlainly has a root command leave errors to [Execute], and keeps what it writes to stderr from steering the terminal.
func ReportErrorsPlainly(root *cobra.Command) {
	root.SilenceErrors = true
	root.SilenceUsage = true
	// Errors, warnings and progress quote guests and other users.
	root.SetErr(plainText{os.Stderr})
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
}

// report prints a command's error, if that needs a message, and returns the exit code.
func report(ctx context.Context, cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[ExitCode](err); ok {
		return int(code)
	}
	if ctx.Err() != nil {
		return exitInterrupted
	}
	fmt.Fprintln(cmd.ErrOrStderr(), "warren:", printable(err.Error(), '\n'))
	switch {
	case cmd.Annotations[passesExitCode] == "":
		return 1
	case errors.Is(err, errTimedOut):
		return exitTimedOut
	}
	return exitWarrenFault
}
