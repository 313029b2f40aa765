// Command warren runs a node, and is a client of one.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/bench"
	"github.com/warren-sandbox/warren/internal/chrelease"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/worker"
)

// Exit codes of commands that otherwise exit with the guest's, as timeout(1) and env(1) have them.
const (
	exitTimedOut    = 124
	exitWarrenFault = 125
	exitInterrupted = 130
)

// passesExitCode marks, among a command's annotations, one that exits with the guest's code.
const passesExitCode = "passes-exit-code"

// exitCode is an error that needs no message.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

func main() {
	worker.Serve()
	vmm.ServeSentinel()
	bench.Serve()
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	// Under nohup it stays ignored.
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	// A second signal then ends the program at once.
	context.AfterFunc(ctx, stop)
	cmd, err := newRoot().ExecuteContextC(ctx)
	os.Exit(report(ctx, cmd, err))
}

func report(ctx context.Context, cmd *cobra.Command, err error) int {
	if code, ok := errors.AsType[exitCode](err); ok || err == nil {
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

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "warren",
		Short: "Give every AI agent a computer of its own",
		Long: `Warren runs sandboxes: microVMs that start from OCI images.

Commands reach the node at $WARREN_ENDPOINT with the key in $WARREN_API_KEY.
Without them they use the node on this machine and its admin key, which needs root.`,
		Example:       "  sudo warren setup && sudo warren serve\n  sudo warren run -- python3 -c 'print(6*7)'",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	// Errors, warnings and progress quote guests and other users.
	root.SetErr(plainText{os.Stderr})
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	cobra.EnableCommandSorting = false
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Sandboxes:", []*cobra.Command{runCommand(), execCommand(), shellCommand(), cpCommand(), urlCommand(), portForwardCommand(), lsCommand(), topCommand(), forkCommand(), restoreCommand(), moveCommand(), pauseCommand(), stopCommand(), startCommand(), rmCommand(), logsCommand()}},
		{"Interpreters:", []*cobra.Command{jsCommand()}},
		{"Agents:", []*cobra.Command{mcpCommand()}},
		{"Network:", []*cobra.Command{networkCommand(), secretCommand(), approvalsCommand(), eventsCommand()}},
		{"Snapshots and users:", []*cobra.Command{snapshotCommand(), blueprintCommand(), prefetchCommand(), registryCommand(), keyCommand(), quotaCommand(), shareCommand(), unshareCommand()}},
		{"Cluster:", []*cobra.Command{nodeCommand(), clusterCommand(), waitCommand()}},
		{"This machine:", []*cobra.Command{setupCommand(), serveCommand(), dfCommand(), doctorCommand(), benchCommand(), versionCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	return root
}

// arguments checks the count of a command's arguments. A negative most means any number.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return fmt.Errorf("wrong number of arguments; usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// parent returns a command that only holds others, and refuses a misspelled one.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(children...)
	return cmd
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print Warren's version", Args: arguments(0, 0)}
	out := withOutput(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		return out.value(map[string]string{"version": version(), "cloud_hypervisor": chrelease.Preferred.Version},
			fmt.Sprintf("warren %s, for Cloud Hypervisor %s", version(), chrelease.Preferred.Version))
	}
	return cmd
}
