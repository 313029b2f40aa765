package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/client"
)

// onUsers returns a command that does one thing to a sandbox for each user.
func onUsers(use, short string, do func(c *client.Client, ctx context.Context, sandbox, user string) error) *cobra.Command {
	return &cobra.Command{
		Use: use + " SANDBOX USER...", Short: short, Args: arguments(2, -1), ValidArgsFunction: completing(1, sandboxNames),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			return each(args[1:], func(user string) error { return do(c, ctx, args[0], user) })
		}),
	}
}

func shareCommand() *cobra.Command {
	return onUsers("share", "Let other users inside a sandbox, by its id", (*client.Client).ShareSandbox)
}

func unshareCommand() *cobra.Command {
	return onUsers("unshare", "Take back other users' access to a sandbox", (*client.Client).UnshareSandbox)
}
