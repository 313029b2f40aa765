package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/cli/internal/trial"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/server"
)

// fullFlags are the settings of `warren doctor --full`.
type fullFlags struct {
	enabled         bool
	reportPath, vmm string
}

// fullReport is the file to attach to a bug.
type fullReport struct {
	Version  string     `json:"version"`
	Time     time.Time  `json:"time"`
	Passed   bool       `json:"passed"`
	Summary  string     `json:"summary"`
	Host     trial.Host `json:"host"`
	Findings []finding  `json:"findings"`
	trial.Result
}

func (f *fullFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.enabled, "full", false, "also run sandboxes on a throw-away node, and write a report")
	cmd.Flags().StringVar(&f.reportPath, "report", "", "with --full, write the report to this `file` (default: warren-doctor-TIME.json)")
	cmd.Flags().StringVar(&f.vmm, "vmm", server.AutoDriver, "with --full, the `driver` to try: auto, cloud-hypervisor or qemu")
}

// check refuses now what would otherwise fail after the whole trial.
func (f *fullFlags) check(cmd *cobra.Command) error {
	if !f.enabled {
		if cmd.Flags().Changed("report") || cmd.Flags().Changed("vmm") {
			return errors.New("--report and --vmm go with --full")
		}
		return nil
	}
	if !slices.Contains([]string{server.AutoDriver, drivers.CloudHypervisor, drivers.QEMU}, f.vmm) {
		return fmt.Errorf("--vmm must be auto, cloud-hypervisor or qemu, and not %q", f.vmm)
	}
	target := f.reportPath
	info, err := os.Stat(target)
	if err != nil {
		// With the slash, a file in the directory's place is refused too.
		target = filepath.Dir(target) + "/"
	} else if info.IsDir() {
		return fmt.Errorf("--report %s is a directory; name a file", target)
	}
	if err := unix.Access(target, unix.W_OK); err != nil {
		return fmt.Errorf("can't write the report to %s: %w; choose another place with --report", target, err)
	}
	return nil
}

// run shows the findings, and then each step as it ends. With --json those go to stderr.
func (f *fullFlags) run(out *output, findings []finding, assetsDir, dataDir string) error {
	ctx := out.cmd.Context()
	progress := out.cmd.OutOrStdout()
	if out.json {
		progress = out.cmd.ErrOrStderr()
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	report := fullReport{
		Version:  Version(),
		Time:     time.Now().UTC().Truncate(time.Second),
		Host:     trial.DescribeHost(dataDir),
		Findings: shareable(findings),
	}
	_, _ = fmt.Fprint(progress, tabulate(findings, findingsHeader, finding.row), "\n\n")

	if !anyMissing(findings) {
		_, _ = fmt.Fprintf(progress, stepFormat, "STEP", "STATUS", "TIME", "DETAIL")
		report.Result = trial.Run(ctx, trial.Config{
			Program: self, AssetsDir: assetsDir, DataDir: dataDir, VMM: f.vmm,
			Finished: func(step trial.Step) { printStep(progress, step) },
		})
		_, _ = fmt.Fprintln(progress)
	}
	report.Passed, report.Summary = verdict(report.Result)

	path, err := f.write(report)
	if err != nil {
		return fmt.Errorf("write the report: %w; choose another place with --report", err)
	}
	printed := struct {
		Report string `json:"report"`
		fullReport
	}{path, report}
	err = out.value(printed, fmt.Sprintf("%s\nThe report is in %s. It has no secrets, and can be attached to a bug.", report.Summary, path))
	switch {
	case err != nil || report.Passed:
		return err
	case ctx.Err() != nil:
		return ExitCode(exitInterrupted)
	}
	return ExitCode(1)
}

const stepFormat = "%-8s %-7s %7s  %s\n"

func printStep(w io.Writer, step trial.Step) {
	status := fine
	if step.Error != "" {
		status = "failed"
	}
	detail := strings.ReplaceAll(cmp.Or(step.Error, step.Detail), "\n", "; ")
	_, _ = fmt.Fprintf(w, stepFormat, step.Name, status, fmt.Sprintf("%.2fs", step.Seconds), printable(detail))
}

func verdict(result trial.Result) (passed bool, summary string) {
	step, failed := result.Failed()
	switch {
	case len(result.Steps) == 0:
		return false, "No sandbox was tried, because something that a node needs is missing."
	case failed && result.Driver == "":
		return false, fmt.Sprintf("The step %q failed: %s", step.Name, step.Error)
	case failed:
		return false, fmt.Sprintf("The step %q failed, on %s: %s", step.Name, result.Driver, step.Error)
	case result.Driver == drivers.QEMU:
		return true, "Every step passed, but on QEMU, which is for development and is not a security boundary.\n" +
			"That proves nothing about production, which needs Cloud Hypervisor."
	}
	return true, fmt.Sprintf("Every step passed, on %s %s.", result.Driver, result.DriverVersion)
}

// anyID matches that of a user's sandbox or snapshot.
var anyID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

// shareable returns the findings as strangers may read them.
func shareable(findings []finding) []finding {
	findings = slices.Clone(findings)
	for i, f := range findings {
		findings[i].Detail = anyID.ReplaceAllString(trial.Redact(f.Detail), "[id]")
		// It quotes the real node, or its address, and so may name machines, users and sandboxes.
		if f.Check == "node" {
			findings[i].Detail = "left out of the report"
		}
	}
	return findings
}

// write returns the report's absolute path. Anyone may read it, since whoever used sudo has to.
func (f *fullFlags) write(report fullReport) (string, error) {
	path := f.reportPath
	mode := os.O_TRUNC
	if path == "" {
		// The name can be guessed, so in a shared directory it may be someone's link.
		path = report.Time.Format("warren-doctor-20060102-150405.json")
		mode = os.O_EXCL
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|mode, 0o644)
	if err != nil {
		return "", err
	}
	err = PrintJSON(file, report)
	return path, errors.Join(err, file.Close())
}
