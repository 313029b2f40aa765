// Package benchmark is the command line of warren-bench. It is apart from package cli so that warren doesn't link the benchmark.
//
// It is implementation, and no part of Warren's Go API.
package benchmark

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren/bench"
	"github.com/warren-sandbox/warren/cli"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/server"
)

// NewRoot returns the command, which calls itself `warren bench`.
func NewRoot() *cobra.Command {
	cmd := cli.DescribeBench()
	cli.ReportErrorsPlainly(cmd)
	cmd.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "warren bench"}
	cmd.CompletionOptions.DisableDefaultCmd = true
	cfg := bench.Config{Version: cli.Version(), FileSize: 1 << 30}
	flags := cmd.Flags()
	asJSON := flags.Bool("json", false, "print JSON")
	flags.StringSliceVar(&cfg.Only, "only", nil, "take only these `measures`: "+strings.Join(bench.Names(), ", "))
	flags.IntVar(&cfg.Rounds, "rounds", 5, "scale the number of samples")
	flags.IntVar(&cfg.Idle, "idle", 100, "how many sandboxes stand by in the measure idle")
	flags.IntVar(&cfg.Images, "images", 1000, "how many images the node pulls in the measure thousand")
	flags.Var((*bytesize.Size)(&cfg.FileSize), "file-size", "the size of the file to send in and out; 0 skips that")
	flags.StringVar(&cfg.VMM, "vmm", server.AutoDriver, "the `driver` to measure")
	flags.StringVar(&cfg.AssetsDir, "assets-dir", assets.DefaultDir, "a `directory` that warren setup has filled")
	flags.StringVar(&cfg.Dir, "dir", os.TempDir(), "work under this `directory`, which is best on the disk that a node would use")
	flags.StringVar(&cfg.Python, "python", "python3", "a Python that has quickjs-rs")
	flags.StringVar(&cfg.Bin, "bin", "",
		"measure the warren, warren-guest and warren-bench in this `directory`, in place of this program's")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return run(cmd, cfg, *asJSON) }
	return cmd
}

func run(cmd *cobra.Command, cfg bench.Config, asJSON bool) error {
	if cfg.Rounds < 1 || cfg.Idle < 1 {
		return errors.New("--rounds and --idle must be at least 1")
	}
	if cfg.Bin == "" {
		self, err := os.Executable()
		if err != nil {
			return err
		}
		cfg.Bin = filepath.Dir(self)
	}
	tables := cmd.OutOrStdout()
	if asJSON {
		tables = cmd.ErrOrStderr()
	}
	cfg.Began = func(r bench.Report) { _, _ = fmt.Fprint(tables, r.Heading()) }
	cfg.Took = func(m bench.Measure) { _, _ = fmt.Fprint(tables, m.Table()) }
	report, err := bench.Run(cmd.Context(), cfg)
	if err != nil {
		return err
	}
	if asJSON {
		if err := cli.PrintJSON(cmd.OutOrStdout(), report); err != nil {
			return err
		}
	}
	if !report.Met() {
		return cli.ExitCode(1)
	}
	return nil
}
