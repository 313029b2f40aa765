package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
)

const benchProgram = "warren-bench"

// DescribeBench returns `warren bench` with its help, and with no flags or action.
func DescribeBench() *cobra.Command {
	return &cobra.Command{
		Use:   "bench",
		Short: "Measure Warren on this machine, against the hypervisor alone and against other programs",
		Long: `Start a node of its own, and measure it. It needs root, and a machine with nothing
else to do. What it times stays on loopback. A measure is skipped if the program
that it compares with is not on PATH. It exits with 1 if a target is missed.`,
		Example: "  sudo warren bench --only create,idle\n  sudo warren bench --json > report.json",
		Args:    arguments(0, 0),
	}
}

// benchCommand replaces this process with warren-bench, which has the flags.
func benchCommand() *cobra.Command {
	cmd := DescribeBench()
	cmd.Args = cobra.ArbitraryArgs
	cmd.DisableFlagParsing = true
	cmd.Long += "\n\n`warren bench --help` lists the flags."
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		program, err := findProgram(benchProgram,
			"Warren's packages include it, and `make build` or `go install github.com/warren-sandbox/warren/cmd/...@latest` builds it")
		if err != nil {
			return err
		}
		self, err := os.Executable()
		if err != nil {
			return err
		}
		// Wherever it was found, it measures this warren, unless the arguments have a --bin of their own.
		argv := append([]string{program, "--bin", filepath.Dir(self)}, args...)
		err = syscall.Exec(program, argv, os.Environ())
		return fmt.Errorf("run %s: %w", program, err)
	}
	return cmd
}
