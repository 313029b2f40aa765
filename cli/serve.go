package cli

import (
	"context"
	"fmt"
	"io"
	stdlog "log"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/waypoint"
	"github.com/warren-sandbox/warren/server"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve", Short: "Run a node", Args: arguments(0, 0),
		Long: `Run a node, as root. The first start writes an admin key to admin.key in the
data directory. Sandboxes keep running when the node ends, however it ends, and
the next start adopts them.`,
	}
	var f serveFlags
	f.add(cmd)
	withConfigFile(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		log, err := f.log.open(cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		cfg, err := f.serverConfig()
		if err != nil {
			return err
		}
		cfg.Log = log
		return f.serve(cmd, cfg)
	}
	return cmd
}

// serve gives the node what belongs to the process: its listener, its stdout, and systemd.
func (f *serveFlags) serve(cmd *cobra.Command, cfg server.Config) (err error) {
	// The HTTP library prints there whatever a server sends out of turn, which can be a secret.
	stdlog.SetOutput(io.Discard)
	systemd := &supervisor{log: cfg.Log}
	// The watchdog is fed while the node shuts down, too.
	feeding, stopFeeding := context.WithCancel(context.WithoutCancel(cmd.Context()))
	defer stopFeeding()
	go systemd.feedWatchdog(feeding)

	cfg.Node.Assets, err = assets.Load(cfg.AssetsDir)
	if err != nil {
		return err
	}
	cfg.Listener, cfg.Endpoint, err = f.listen.open(cfg.API.PublicURL, cfg.Log)
	if err != nil {
		return err
	}
	cfg.Node.Faults = waypoint.FromEnvironment()
	cfg.Hooks = server.Hooks{
		OnWaiting: func() { systemd.started("waiting for a quorum") },
		OnStarted: func(parts server.Parts) {
			systemd.probe.Store(new(parts.Node.Probe))
			systemd.started("listening at " + cfg.Endpoint)
		},
		OnReady: func(parts server.Parts) {
			// A start takes several times the memory that an idle node needs, and Go would keep it for minutes.
			debug.FreeOSMemory()
			if f.printEnv {
				printSDKEnv(cmd.OutOrStdout(), parts.Dir, cfg.Endpoint, cfg.Log)
			}
		},
		PauseOnExit: func() bool {
			if f.pauseOnExit == pauseAtShutdown {
				return systemd.hostIsShuttingDown()
			}
			return f.pauseOnExit == pauseAlways
		},
		OnStopping: systemd.stopping,
	}
	return server.Run(cmd.Context(), cfg)
}

// printSDKEnv prints the variables that point the SDKs at the node.
func printSDKEnv(w io.Writer, dataDir, endpoint string, log *slog.Logger) {
	key, err := os.ReadFile(filepath.Join(dataDir, control.AdminKeyFile))
	if err != nil {
		log.Error("read the admin key", "error", err)
		return
	}
	_, _ = fmt.Fprintln(w)
	printExports(w, langSmithVariables(endpoint, strings.TrimSpace(string(key))))
	_, _ = fmt.Fprintln(w)
}
