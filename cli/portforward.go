package cli

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/relay"
)

func portForwardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "port-forward SANDBOX [LOCAL:]PORT...", Short: "Forward local TCP ports to a sandbox's",
		Long: `Forward local TCP ports to a sandbox's, until interrupted. LOCAL is the same as
PORT unless given, and 0 picks a free one. Whoever can reach a local port can use it.`,
		Example: "  warren port-forward db 5432\n  warren port-forward dev 8080:80 0:9229",
		Args:    arguments(2, -1), ValidArgsFunction: completing(1, sandboxNames),
	}
	address := cmd.Flags().String("address", "127.0.0.1", "the local `address` to listen on")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		sb, err := c.Sandbox(ctx, args[0])
		if err != nil {
			return err
		}
		forwards, ctx := errgroup.WithContext(ctx)
		for _, pair := range args[1:] {
			from, to, both := strings.Cut(pair, ":")
			if !both {
				to = from
			}
			port, err := parsePort(to, 1)
			if err != nil {
				return err
			}
			local, err := parsePort(from, 0)
			if err != nil {
				return err
			}
			listener, err := net.Listen("tcp", net.JoinHostPort(*address, strconv.Itoa(local)))
			if err != nil {
				return fmt.Errorf("%w; pick another local port, as in 0:%d", err, port)
			}
			context.AfterFunc(ctx, func() { _ = listener.Close() })
			shown := map[string]any{"address": listener.Addr().String(), "port": port}
			if err := out.value(shown, fmt.Sprintf("%s -> %s:%d", listener.Addr(), sb.Name, port)); err != nil {
				return err
			}
			forwards.Go(func() error { return forward(ctx, cmd, c, listener, sb.ID, port) })
		}
		return forwards.Wait()
	})
	return cmd
}

func forward(ctx context.Context, cmd *cobra.Command, c *client.Client, listener net.Listener, sandbox string, port int) error {
	for {
		local, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			local := relay.TCP{TCPConn: local.(*net.TCPConn)}
			defer local.Close()
			remote, err := c.DialPort(ctx, sandbox, port)
			if err != nil {
				cmd.PrintErrln("warren:", printable(err.Error()))
				_ = local.Reset()
				return
			}
			defer remote.Close()
			relay.Join(local, remote)
		}()
	}
}
