package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

// withFilter adds the flags of a list.
func withFilter(cmd *cobra.Command) *client.Filter {
	f := &client.Filter{}
	cmd.Flags().BoolVarP(&f.AllUsers, "all-users", "A", false, "list every user's (admins only)")
	cmd.Flags().StringVar(&f.Status, "status", "", "list only those with this `status`")
	cmd.Flags().StringArrayVarP(&f.Labels, "label", "l", nil, "list only those with this label: `KEY[=VALUE]` (repeatable)")
	return f
}

func lsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list", "ps"}, Short: "List sandboxes", Args: arguments(0, 0)}
	filter := withFilter(cmd)
	out := withOutput(cmd)
	wide := cmd.Flags().Bool("nodes", false, "show where each is, and its copies")
	shared := cmd.Flags().Bool("shared", false, "list those that others have shared with you")
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		list := c.Sandboxes
		if *shared {
			list = c.SharedSandboxes
		}
		sandboxes, err := list(ctx, *filter)
		if err != nil {
			return err
		}
		if *wide {
			const header = "NAME\tSTATUS\tNODE\tREPLICAS\tCHECKPOINT\tLAST FAILOVER\tID\tMESSAGE"
			return table(out, sandboxes, header, func(sb warren.Sandbox) []any {
				return []any{
					sb.Name, sb.Status, sb.Node, sb.Replicas, ago(sb.CheckpointAt), ago(sb.LastFailover.At), sb.ID, sb.StatusMessage,
				}
			})
		}
		return table(out, sandboxes, "NAME\tSTATUS\tVCPUS\tMEMORY\tAGE\tUSER\tID\tMESSAGE", func(sb warren.Sandbox) []any {
			if sb.Paused && sb.StatusMessage == "" {
				sb.StatusMessage = "paused"
			}
			return []any{sb.Name, sb.Status, sb.VCPUs, bytesize.Size(sb.MemBytes), age(sb.CreatedAt), sb.CreatedBy, sb.ID, sb.StatusMessage}
		})
	})
	return cmd
}

func stopCommand() *cobra.Command {
	var shutDown bool
	cmd := onEach("stop SANDBOX...", "Shut sandboxes down, and keep their disks", completing(-1, sandboxNames),
		func(c *client.Client, ctx context.Context, sandbox string) error {
			if shutDown {
				return c.ShutDownSandbox(ctx, sandbox)
			}
			return c.StopSandbox(ctx, sandbox)
		})
	cmd.Flags().BoolVar(&shutDown, "shut-down", false, "don't pause, even a sandbox that was made with --preserve-memory")
	return cmd
}

func startCommand() *cobra.Command {
	var boot bool
	cmd := onEach("start SANDBOX...", "Resume paused sandboxes, and boot stopped ones", completing(-1, sandboxNames),
		func(c *client.Client, ctx context.Context, sandbox string) error {
			start := c.StartSandbox
			if boot {
				start = c.BootSandbox
			}
			_, err := start(ctx, sandbox)
			return err
		})
	cmd.Flags().BoolVar(&boot, "boot", false, "drop a paused sandbox's memory, and boot from its disk")
	return cmd
}

func rmCommand() *cobra.Command {
	var force bool
	remove := func(c *client.Client, ctx context.Context, sandbox string) error {
		if force {
			return c.ForceDeleteSandbox(ctx, sandbox)
		}
		return c.DeleteSandbox(ctx, sandbox)
	}
	cmd := onEach("rm SANDBOX...", "Delete sandboxes and their disks", completing(-1, sandboxNames), remove)
	cmd.Flags().BoolVar(&force, "force", false, "delete one even if that loses what it wrote to a volume or a bucket")
	return cmd
}

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "logs SANDBOX", Short: "Show a sandbox's console, with the output of its startup command",
		Long: "Show what a sandbox's startup command, kernel and hypervisor have printed, and what\n" +
			"was written to its /dev/console. The node keeps the last mebibyte.",
		Args: arguments(1, 1), ValidArgsFunction: completing(1, sandboxNames),
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "keep printing until the sandbox is deleted")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		sb, err := c.Sandbox(ctx, args[0])
		if err != nil {
			return err
		}
		return printConsole(ctx, c, sb.ID, *follow, out)
	})
	return cmd
}

// printConsole prints what a sandbox's console holds. With follow it goes on until the sandbox is deleted.
func printConsole(ctx context.Context, c *client.Client, id string, follow bool, out *output) error {
	var offset int64
	for {
		data, next, err := c.Console(ctx, id, offset)
		if follow && errors.Is(err, warren.ErrNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		offset = next
		text := strings.ReplaceAll(string(data), "\r", "")
		if !out.json {
			if term.IsTerminal(int(os.Stdout.Fd())) {
				text = printable(text, '\n', '\t')
			}
			_, err = io.WriteString(out.cmd.OutOrStdout(), text)
		} else if text != "" || !follow {
			err = out.value(map[string]any{"text": text, "next_offset": offset}, "")
		}
		if err != nil || !follow {
			return err
		}
		time.Sleep(500 * time.Millisecond)
	}
}
