package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/bench"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/server"
)

func benchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "bench", Short: "Measure Warren on this machine, against the hypervisor alone and against other programs", Args: arguments(0, 0),
		Long: `Start a node of its own, and measure it. It needs root, and a machine with nothing
else to do. What it times stays on loopback. A measure is skipped if the program
that it compares with is not on PATH. It exits with 1 if a target is missed.`,
		Example: "  sudo warren bench --only create,idle\n  sudo warren bench --json > report.json",
	}
	cfg, fileSize := bench.Config{Version: version()}, bytesize.Size(1<<30)
	flags, out := cmd.Flags(), withOutput(cmd)
	flags.StringSliceVar(&cfg.Only, "only", nil, "take only these `measures`: "+strings.Join(bench.Names(), ", "))
	flags.IntVar(&cfg.Rounds, "rounds", 5, "scale the number of samples")
	flags.IntVar(&cfg.Idle, "idle", 100, "how many sandboxes stand by in the measure idle")
	flags.Var(&fileSize, "file-size", "the size of the file to send in and out; 0 skips that")
	flags.StringVar(&cfg.VMM, "vmm", server.AutoDriver, "the `driver` to measure")
	flags.StringVar(&cfg.AssetsDir, "assets-dir", assets.DefaultDir, "a `directory` that warren setup has filled")
	flags.StringVar(&cfg.Dir, "dir", os.TempDir(), "work under this `directory`, on a loop-mounted XFS if it has no reflinks")
	flags.StringVar(&cfg.Python, "python", "python3", "a Python that has quickjs-rs")
	flags.StringVar(&cfg.Bin, "bin", "", "measure the warren and warren-guest in this `directory`, in place of this program")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cfg.Rounds < 1 || cfg.Idle < 1 {
			return errors.New("--rounds and --idle must be at least 1")
		} else if cfg.Bin == "" {
			self, err := os.Executable()
			if cfg.Bin = filepath.Dir(self); err != nil {
				return err
			}
		}
		table := cmd.OutOrStdout()
		if cfg.FileSize = int64(fileSize); out.json {
			table = cmd.ErrOrStderr()
		}
		cfg.Began = func(r bench.Report) { _, _ = fmt.Fprint(table, r.Heading()) }
		cfg.Took = func(m bench.Measure) { _, _ = fmt.Fprint(table, m.Table()) }
		report, err := bench.Run(cmd.Context(), cfg)
		if err == nil && out.json {
			err = out.value(report, "")
		}
		if err == nil && !report.Met() {
			err = exitCode(1)
		}
		return err
	}
	return cmd
}
