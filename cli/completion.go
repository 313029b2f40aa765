package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/client"
)

// completing offers the names that list returns, for the first few arguments or for all if that is negative.
func completing(first int, list func(context.Context, *client.Client) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		c, err := connect(localDataDir())
		if err != nil || first >= 0 && len(args) >= first {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		choices := list(ctx, c)
		for i, choice := range choices {
			choices[i] = printable(choice, '\t')
		}
		return choices, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeFlag offers fixed choices for a flag's value.
func completeFlag(cmd *cobra.Command, flag string, choices ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func sandboxNames(ctx context.Context, c *client.Client) (names []string) {
	sandboxes, _ := c.Sandboxes(ctx, client.Filter{})
	for _, sb := range sandboxes {
		names = append(names, sb.Name)
	}
	return names
}

func snapshotNames(ctx context.Context, c *client.Client) (names []string) {
	snapshots, _ := c.Snapshots(ctx, client.Filter{})
	for _, s := range snapshots {
		names = append(names, snapshotRef(s))
	}
	return names
}

func volumeNames(ctx context.Context, c *client.Client) (names []string) {
	volumes, _ := c.Volumes(ctx, client.Filter{})
	for _, v := range volumes {
		names = append(names, v.Name)
	}
	return names
}
