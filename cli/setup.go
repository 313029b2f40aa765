package cli

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/cli/internal/config"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/chrelease"
	"github.com/warren-sandbox/warren/interp"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/vmm"
)

func newLog(cmd *cobra.Command) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
}

// withConfigFile lets each of a command's flags be set in a file, which `setup` and `serve` can share.
func withConfigFile(cmd *cobra.Command) {
	path := cmd.Flags().String("config", "", "a YAML `file` with a key for each flag; the command line wins")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		return config.Apply(cmd.Flags(), *path, setupCommand().Flags(), serveCommand().Flags())
	}
}

func setupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "setup", Short: "Get the guest kernel, the default image, Docker, Cloud Hypervisor and QuickJS", Args: arguments(0, 0),
		Long: `Put the guest kernel, the default and Jupyter images, the tools disk with Docker
and BuildKit, Cloud Hypervisor, the interpreters' engine and the web console's
terminal in the assets directory. It is safe to repeat, and uses no network when
nothing is missing. Nodes on one machine can share the directory, and it can be
copied to a machine with no network.

Where this machine can run Cloud Hypervisor, setup boots, clones, captures and
restores a guest with it, and remembers which methods work.`,
	}
	var cfg assets.Config
	flags := cmd.Flags()
	flags.StringVar(&cfg.Dir, "assets-dir", assets.DefaultDir, "the `directory` to fill")
	flags.StringVar(&cfg.Hypervisor, "hypervisor", "auto",
		"where to get Cloud Hypervisor "+chrelease.Preferred.Version+": auto, none, a URL, or the path of any release")
	flags.StringVar(&cfg.Engine, "engine", "auto",
		"where to get quickjs.wasm of "+interp.EnginePackage+": auto, which runs npm, none or a path")
	flags.StringVar(&cfg.Terminal, "terminal", "auto",
		"where to get the archive of "+assets.TerminalPackage+", for the web console: auto, which runs npm, none or a path")
	flags.StringVar(&cfg.Tools, "tools", assets.ToolsAuto,
		"where to get Docker and BuildKit, for sandboxes: auto, which uses Debian's packages and Go's modules, or none")
	flags.StringVar(&cfg.Jupyter, "jupyter", assets.JupyterAuto,
		"where to get Jupyter, numpy, pandas and matplotlib, for run_code: auto, which uses Debian's packages, or none")
	flags.StringVar(&cfg.Kernel, "kernel", "", "use this kernel `file`, ELF or bzImage, in place of Debian's")
	flags.StringVar(&cfg.KernelModules, "kernel-modules", "", "the `directory` of that kernel's modules")
	flags.StringVar(&cfg.TunedKernel, "tuned-kernel", "auto",
		"the kernel that \"make kernel\" builds: auto, which looks beside warren, none or a path")
	flags.StringVar(&cfg.DebianMirror, "debian-mirror", "", "the `URL` of a Debian archive to use in place of Debian's own")
	flags.BoolVar(&cfg.Refresh, "refresh", false, "get the newest kernel and Docker, and build the images again")
	withConfigFile(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg.Log = newLog(cmd)
		if cfg.TunedKernel == "auto" {
			cfg.TunedKernel = besideSelf(assets.TunedKernelFile)
		}
		builds := drivers.Config{Log: cfg.Log}
		// Without the agent, a hypervisor stays untested.
		builds.GuestBinary, _ = findGuestBinary()
		cfg.CheckHypervisor = func(ctx context.Context, a *assets.Assets, path string) error {
			builds.Assets = a
			return checkBuild(ctx, builds, path)
		}
		a, err := assets.Setup(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		if cfg.Hypervisor != assets.HypervisorNone {
			builds.Assets = a
			if err := reportHypervisor(cmd.Context(), builds); err != nil {
				return err
			}
		}
		cfg.Log.Info("the assets are ready", "dir", cfg.Dir, "kernel", a.KernelSource)
		return nil
	}
	return cmd
}

// checkBuild lets a program pass that this machine can't test.
func checkBuild(ctx context.Context, builds drivers.Config, path string) error {
	build, err := drivers.Identify(ctx, path)
	if err != nil {
		return err
	}
	_, err = builds.Qualify(ctx, build)
	if errors.Is(err, drivers.ErrUntested) {
		return context.Cause(ctx)
	}
	return err
}

// reportHypervisor says which one a node would use. It fails if there are some, and all are refused.
func reportHypervisor(ctx context.Context, builds drivers.Config) error {
	driver, refusals, err := builds.Choose(ctx)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, drivers.ErrUntested):
		builds.Log.Warn(err.Error())
	case err != nil && len(refusals) == 0:
		// The download has said why there is none.
	case err != nil:
		return err
	case len(refusals) > 0:
		builds.Log.Warn("falling back to Cloud Hypervisor "+driver.Traits().Version, "reason", errors.Join(refusals...))
	default:
		builds.Log.Info("nodes will use Cloud Hypervisor "+driver.Traits().Version, "root_device", vmm.RootAuto.On(driver.Traits()))
	}
	return nil
}
