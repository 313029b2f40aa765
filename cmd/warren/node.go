package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

func nodeCommand() *cobra.Command {
	ls := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List nodes, with what they run and have free", Args: arguments(0, 0)}
	out := withOutput(ls)
	ls.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		nodes, err := c.Nodes(ctx)
		if err != nil {
			return err
		}
		return table(out, nodes, "NAME\tSTATUS\tMACHINES\tVCPUS\tMEMORY\tFREE MEMORY\tFREE DISK\tMESSAGE", func(n warren.Node) []any {
			room := n.Capacity
			return []any{n.Name, n.Status, room.Machines, share[int64](room.VCPUs, &room.MaxVCPUs), share[bytesize.Size](room.MemBytes, &room.MaxMemBytes),
				bytesize.Size(room.FreeMemBytes), bytesize.Size(room.FreeDiskBytes), n.StatusMessage}
		})
	})
	return parent("node", "See the machines that run sandboxes", ls)
}
