package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/api/mcp"
	"github.com/warren-sandbox/warren/client"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mcp", Short: "Offer sandboxes to a model, as an MCP server on stdin and stdout",
		Long: `Offer sandboxes and interpreters to a model, as an MCP server on stdin and stdout.
An MCP client starts this command. Every node serves the same tools at /mcp.

The tools act with the key in $WARREN_API_KEY. Make one for the agent with
` + "`warren key create USER --no-approve`.",
		Args: arguments(0, 0),
	}
	snapshots := cmd.Flags().StringArray("snapshot", nil,
		"create sandboxes only from this `snapshot`, and so with its network policy (repeatable; the first is the default)")
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		if slices.Contains(*snapshots, "") {
			return errors.New("--snapshot is empty; name one, or leave it out to allow any")
		}
		if strings.TrimSpace(os.Getenv("WARREN_API_KEY")) == "" {
			cmd.PrintErrln("warren: the tools have the node's admin key; " +
				"set WARREN_API_KEY to one from `warren key create USER --no-approve`")
		}
		server := mcp.New(Version(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		return server.Serve(&sdk.StdioTransport{}, mcp.Caller{API: c, Snapshots: *snapshots, Lifetime: ctx})
	})
	return cmd
}
