package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

func forkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "fork SANDBOX", Short: "Clone a sandbox with its running processes",
		Long: "Clone a running or paused sandbox with its processes, memory and disk, and print\n" +
			"the clones' names. All start, or none is left.",
		Example: "  for child in $(warren fork dev -n 3); do warren exec $child -- hostname; done",
		Args:    arguments(1, 1), ValidArgsFunction: completing(1, sandboxNames),
	}
	count := cmd.Flags().IntP("count", "n", 1, "how many clones to make")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		children, err := c.ForkSandbox(ctx, args[0], *count)
		if err != nil {
			return err
		}
		var names []string
		for _, child := range children {
			names = append(names, child.Name)
		}
		return out.value(children, strings.Join(names, "\n"))
	})
	return cmd
}

func moveCommand() *cobra.Command {
	var node string
	cmd := onEach("move SANDBOX...", "Move sandboxes to another node, with their running processes", completing(-1, sandboxNames),
		func(c *client.Client, ctx context.Context, sandbox string) error {
			_, err := c.MoveSandbox(ctx, sandbox, node)
			return err
		})
	cmd.Flags().StringVar(&node, "node", "", "the `name` of the node to go to (default: the one with most room)")
	return cmd
}

func pauseCommand() *cobra.Command {
	return onEach("pause SANDBOX...", "Save sandboxes to disk, until a start or a request resumes them",
		completing(-1, sandboxNames), (*client.Client).PauseSandbox)
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore SANDBOX SNAPSHOT", Short: "Roll a sandbox back to a snapshot",
		Long:    "Replace a sandbox's disk and memory with a snapshot's. It keeps its id, name and\nURLs. All that it holds now is lost.",
		Example: "  warren snapshot capture clean dev --memory\n  warren restore dev clean",
		Args:    arguments(2, 2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return completing(1, sandboxNames)(cmd, args, typed)
			}
			return completing(2, snapshotNames)(cmd, args, typed)
		},
	}
	boot := cmd.Flags().Bool("boot", false, "boot from the snapshot's disk, even if it holds memory")
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		_, err := c.RestoreSandbox(ctx, args[0], client.RestoreSpec{Snapshot: args[1], ColdBoot: *boot})
		return err
	})
	return cmd
}

func snapshotCaptureCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "capture NAME[:TAG] SANDBOX", Short: "Make a snapshot of a sandbox, which carries on", Args: arguments(2, 2),
		Example: "  warren snapshot capture deps dev\n  warren snapshot capture server:v2 dev --memory",
	}
	var (
		spec      client.SnapshotSpec
		labelList []string
	)
	memory := cmd.Flags().Bool("memory", false, "take its running processes too, and not only its disk")
	image := cmd.Flags().String("docker-image", "", "take this `image` from the sandbox's Docker, and not the sandbox's disk")
	cmd.MarkFlagsMutuallyExclusive("memory", "docker-image")
	cmd.Flags().StringVar(&spec.Description, "description", "", "say what it is for")
	cmd.Flags().StringArrayVarP(&labelList, "label", "l", nil, "add a label: `KEY=VALUE` (repeatable)")
	return building(cmd, &spec, func(ctx context.Context, c *client.Client, args []string) (warren.Snapshot, error) {
		return c.CaptureSnapshot(ctx, args[1], client.CaptureSpec{
			Name:        spec.Name,
			Tag:         spec.Tag,
			Memory:      *memory,
			DockerImage: *image,
			Shared:      spec.Shared,
			Throwaway:   spec.Throwaway,
			Description: spec.Description,
			Labels:      labels(labelList),
		})
	})
}
