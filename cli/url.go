package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

func urlCommand() *cobra.Command {
	return parent("url", "Make URLs to a sandbox's servers and files, and revoke them",
		urlCreateCommand(), urlDownloadCommand(), urlLsCommand(), urlRevokeCommand())
}

func parsePort(text string, least uint64) (int, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port < least {
		return 0, fmt.Errorf("%q is not a port from %d to 65535", text, least)
	}
	return int(port), nil
}

func urlCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create SANDBOX PORT", Short: "Print a link that opens a sandbox's server in a browser",
		Long: "Print a link that opens a sandbox's server in a browser, for whoever holds it.\n" +
			"With --json it also prints the URL and token for programs.",
		Example: "  warren url create dev 5173 --expires-in 8h",
		Args:    arguments(2, 2), ValidArgsFunction: completing(1, sandboxNames),
	}
	var spec client.ServiceSpec
	cmd.Flags().DurationVar(&spec.ExpiresIn, "expires-in", time.Hour, "how long it works, up to 24h")
	cmd.Flags().BoolVar(&spec.PreserveHost, "preserve-host", false, "show the server each request's own Host, in place of localhost")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) (err error) {
		if spec.Port, err = parsePort(args[1], 1); err != nil {
			return err
		}
		if spec.ExpiresIn <= 0 || spec.ExpiresIn > 24*time.Hour {
			return errors.New("--expires-in must be above zero, and up to 24h")
		}
		made, err := c.CreateServiceURL(ctx, args[0], spec)
		if err != nil {
			return err
		}
		return out.value(made, made.BrowserURL)
	})
	return cmd
}

func urlDownloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "download SANDBOX PATH",
		Short:   "Print a link to a file in a sandbox",
		Example: "  warren url download dev /srv/chart.png --type image/png --inline",
		Args:    arguments(2, 2), ValidArgsFunction: completing(1, sandboxNames),
	}
	var spec client.DownloadSpec
	cmd.Flags().DurationVar(&spec.ExpiresIn, "expires-in", time.Hour, "how long it works; 0 for until it is revoked")
	cmd.Flags().StringVar(&spec.ContentType, "type", "", "the file's media `type` (default: application/octet-stream)")
	cmd.Flags().BoolVar(&spec.Inline, "inline", false, "have a browser show the file, and not save it")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		spec.Path = args[1]
		made, err := c.CreateDownloadURL(ctx, args[0], spec)
		if err != nil {
			return err
		}
		return out.value(made, made.URL)
	})
	return cmd
}

func urlLsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "ls SANDBOX",
		Aliases:           []string{"list"},
		Short:             "List a sandbox's ports that have URLs",
		Args:              arguments(1, 1),
		ValidArgsFunction: completing(1, sandboxNames),
	}
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		services, err := c.Services(ctx, args[0])
		if err != nil {
			return err
		}
		return table(out, services, "PORT\tUSER\tEXPIRES IN", func(s warren.Service) []any {
			return []any{s.Port, s.CreatedBy, time.Until(s.ExpiresAt).Round(time.Second)}
		})
	})
	return cmd
}

func urlRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke SANDBOX [PORT]", Short: "End a port's URLs, or with no port all of a sandbox's, download links too",
		Args: arguments(1, 2), ValidArgsFunction: completing(1, sandboxNames),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) == 1 {
				return c.RevokeAllURLs(ctx, args[0])
			}
			port, err := parsePort(args[1], 1)
			if err != nil {
				return err
			}
			return c.RevokeServiceURLs(ctx, args[0], port)
		}),
	}
}
