package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/bench"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// It says nothing of whether the targets are met.
func TestTheBenchmarkReportsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	var table strings.Builder
	cmd := exec.CommandContext(t.Context(), filepath.Join(testenv.Bin(t), "warren"), "bench", "--json", "--only", "create,transfer", "--rounds", "1",
		"--file-size", "0", "--dir", dir, "--assets-dir", testenv.Assets(t), "--vmm", testenv.VMM())
	cmd.Stderr = &table
	output, _ := cmd.Output()
	contains(t, table.String(), testenv.VMM(), "P99", "A create against the hypervisor alone", "skipped: --file-size is 0")
	report := decode[bench.Report](t, string(output))
	testenv.Equal(t, "it exits with 0", cmd.ProcessState.ExitCode() == 0, report.Met())
	for _, name := range []string{
		"Create to first output", "  Its phase: hypervisor", "  Its phase: commit", "  Its node: reads and writes",
		"The hypervisor alone, to its guest's answer",
	} {
		if !slices.ContainsFunc(report.Measures[0].Series, func(s bench.Series) bool { return s.Name == name && s.Samples == 6 && s.P50 > 0 }) {
			t.Errorf("it has no six samples of %q:\n%s", name, &table)
		}
	}
	left, err := os.ReadDir(dir)
	must(t, err)
	testenv.Equal(t, "files left", len(left), 0)
}
