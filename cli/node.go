package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

func nodeCommand() *cobra.Command {
	names := completing(-1, nodeNames)
	return parent("node", "See and manage the machines that run sandboxes", nodeLsCommand(),
		onEach("cordon NODE...", "Have nodes take no new sandboxes (admins only)", names, (*client.Client).CordonNode),
		onEach("uncordon NODE...", "End a cordon or a drain (admins only)", names, (*client.Client).UncordonNode),
		drainCommand(), removeNodeCommand())
}

func nodeNames(ctx context.Context, c *client.Client) (names []string) {
	nodes, _ := c.Nodes(ctx)
	for _, n := range nodes {
		names = append(names, n.Name)
	}
	return names
}

func nodeLsCommand() *cobra.Command {
	ls := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List nodes, with what they run and have free", Args: arguments(0, 0)}
	roles := ls.Flags().Bool("roles", false, "show their votes, addresses, versions and labels")
	out := withOutput(ls)
	ls.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		nodes, err := c.Nodes(ctx)
		if err != nil {
			return err
		}
		if *roles {
			return table(out, nodes, "NAME\tSTATUS\tROLE\tADDRESS\tSANDBOXES\tVERSION\tLABELS", nodeRole)
		}
		return table(out, nodes, "NAME\tSTATUS\tMACHINES\tVCPUS\tMEMORY\tFREE MEMORY\tFREE DISK\tMESSAGE", func(n warren.Node) []any {
			room := n.Capacity
			return []any{
				n.Name, n.Status, room.Machines,
				usedOf[int64](room.VCPUs, &room.MaxVCPUs), usedOf[bytesize.Size](room.MemBytes, &room.MaxMemBytes),
				bytesize.Size(room.FreeMemBytes), bytesize.Size(room.FreeDiskBytes), n.StatusMessage,
			}
		})
	})
	return ls
}

func nodeRole(n warren.Node) []any {
	role := "follower"
	if n.Leader {
		role = "leader"
	} else if n.Voter {
		role = "voter"
	}
	var labels []string
	for key, value := range n.Labels.Map() {
		labels = append(labels, key+"="+value)
	}
	slices.Sort(labels)
	return []any{n.Name, n.Status, role, cmp.Or(n.Address, "-"), n.Sandboxes, n.Version, strings.Join(labels, ",")}
}

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "drain NODE", Short: "Move all that a node has to the others (admins only)",
		Long: `Cordon a node, move its sandboxes with their running processes, and have its
copies made again elsewhere. It returns once nothing depends on the node. The drain
goes on if the command is interrupted, until "warren node uncordon".`,
		Args: arguments(1, 1), ValidArgsFunction: completing(1, nodeNames),
	}
	noWait := cmd.Flags().Bool("no-wait", false, "return once it has begun")
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		if err := c.DrainNode(ctx, args[0]); err != nil || *noWait {
			return err
		}
		return c.WaitDrained(ctx, args[0], func(progress string) { cmd.PrintErrf("%s: %s\n", args[0], printable(progress)) })
	})
	return cmd
}

func removeNodeCommand() *cobra.Command {
	var force bool
	cmd := onEach("remove NODE...", "Lock drained or lost nodes out of the cluster for good (admins only)", completing(-1, nodeNames),
		func(c *client.Client, ctx context.Context, name string) error {
			return c.RemoveNode(ctx, name, force)
		})
	cmd.Aliases = []string{"rm"}
	cmd.Flags().BoolVar(&force, "force", false, "remove it even if it has sandboxes or copies that no other node does, which are then lost")
	return cmd
}

func waitCommand() *cobra.Command {
	var snapshots bool
	cmd := onEach("wait NAME...", "Wait until stopped or paused sandboxes, or snapshots, have all their copies",
		completing(-1, sandboxNames),
		func(c *client.Client, ctx context.Context, name string) (err error) {
			if snapshots {
				_, err = c.WaitSnapshotReplicated(ctx, name)
			} else {
				_, err = c.WaitSandboxReplicated(ctx, name)
			}
			return err
		})
	cmd.Example = "  warren pause dev && warren wait dev\n  warren wait --snapshot app:v2"
	cmd.Flags().BoolVar(&snapshots, "snapshot", false, "the names are of snapshots")
	return cmd
}
