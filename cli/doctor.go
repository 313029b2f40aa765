package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/interp"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/hostcheck"
)

// The statuses of a finding. Only a missing thing keeps a node from starting.
const (
	fine    = "ok"
	warning = "warning"
	missing = "missing"
)

type finding struct {
	Check  string `json:"check"`
	Status string `json:"status"`
	Detail string `json:"detail"`
}

const findingsHeader = "CHECK\tSTATUS\tDETAIL"

func (f finding) row() []any { return []any{f.Check, f.Status, f.Detail} }

func anyMissing(findings []finding) bool {
	return slices.ContainsFunc(findings, func(f finding) bool { return f.Status == missing })
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Say what this machine lacks, and how to get it", Args: arguments(0, 0),
		Long: `Say what this machine lacks to run a node, and how to get it. It exits with 1 if
a node can't start here.

With --full it then starts a throw-away node, and creates, uses, forks, pauses
and resumes a sandbox there, which takes about a minute. A running node is left
alone, and nothing is sent off this machine. It exits with 1 if a step fails.
Either way it writes a report, with no secrets in it, to attach to a bug.`,
		Example: "  sudo warren doctor\n  sudo warren doctor --full --report report.json",
	}
	assetsDir := cmd.Flags().String("assets-dir", assets.DefaultDir, "the `directory` that \"warren setup\" fills")
	dataDir := cmd.Flags().String("data-dir", localDataDir(), "the node's `directory`")
	var full fullFlags
	full.add(cmd)
	out := withOutput(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := full.check(cmd); err != nil {
			return err
		}
		findings := examine(cmd.Context(), *assetsDir, *dataDir)
		if full.enabled {
			return full.run(out, findings, *assetsDir, *dataDir)
		}
		if err := table(out, findings, findingsHeader, finding.row); err != nil {
			return err
		}
		if anyMissing(findings) {
			return ExitCode(1)
		}
		return nil
	}
	return cmd
}

func examine(ctx context.Context, assetsDir, dataDir string) (findings []finding) {
	note := func(check, ifBad, ifFine string, err error) bool {
		f := finding{check, fine, ifFine}
		if err != nil {
			f.Status = ifBad
			f.Detail = strings.ReplaceAll(err.Error(), "\n", "; ")
		}
		findings = append(findings, f)
		return err == nil
	}
	var notRoot error
	if os.Geteuid() != 0 {
		notRoot = errors.New("a node needs root, and so do some of these checks; use sudo")
	}
	note("root", missing, "", notRoot)
	note("kernel", missing, "", hostcheck.Kernel())
	note("tap devices", missing, "", hostcheck.Tun())
	note("egress", warning, "", hostcheck.Egress())
	note("mkfs.ext4", missing, "", hostcheck.Program("mkfs.ext4", "e2fsprogs"))
	guest, err := findGuestBinary()
	note("guest agent", missing, guest, err)

	a, err := assets.Load(assetsDir)
	hasAssets := note("assets", missing, assetsDir, err)
	if hasAssets && a.DefaultImage == "" {
		note("default image", warning, "", errors.New("there is none, so a sandbox must name a snapshot; run `sudo warren setup`"))
	}
	if a == nil || a.DefaultImage == "" {
		note("mmdebstrap", warning, "", hostcheck.Program("mmdebstrap", "mmdebstrap"))
	}
	note("interpreters", warning, "", checkEngine(assetsDir))

	// Either driver is enough to start.
	qemu, qemuErr := drivers.Open(ctx, drivers.QEMU, drivers.Config{})
	lacking := warning
	if qemuErr != nil {
		lacking = missing
	}
	note("KVM", lacking, "", hostcheck.KVM())
	builds := drivers.Config{Assets: cmp.Or(a, new(assets.Assets)), GuestBinary: guest, Retest: true, Log: slog.New(slog.DiscardHandler)}
	hypervisor := examineHypervisor(ctx, builds, dataDir, lacking)
	findings = append(findings, hypervisor.finding)
	note("Landlock", lacking, "", hostcheck.Landlock())
	note("cgroups", lacking, "", hostcheck.Cgroups())
	if slices.ContainsFunc(findings[len(findings)-4:], func(f finding) bool { return f.Status != fine }) {
		detail := ""
		if qemuErr == nil {
			detail = fmt.Sprintf("%s will run the sandboxes: it is for development, slow, and not a security boundary",
				qemu.Traits().Version)
		}
		note("QEMU", missing, detail, qemuErr)
	}
	findings = append(findings, hypervisor.remarks...)
	findings = append(findings, examineMemory(dataDir)...)
	cores := hostcheck.CoreScheduling()
	var exposed error
	if cores.Exposed() {
		exposed = errors.New(cores.String())
	}
	note("core scheduling", warning, cores.String(), exposed)
	note("ptrace", warning, "", hostcheck.Ptrace())
	note("overcommit", warning, "", hostcheck.Overcommit())
	note("start latency", warning, "", hostcheck.QuickStarts())
	note("assets' mount", warning, "", hostcheck.Executable(assetsDir))
	note("reflinks", warning, "", hostcheck.Reflinks(dataDir, node.FileDirs()))
	detail, err := probeNode(ctx, dataDir)
	note("node", warning, detail, err)
	return findings
}

func probeNode(ctx context.Context, dataDir string) (string, error) {
	c, err := connect(dataDir)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	nodes, err := c.Nodes(ctx)
	var ready []string
	for _, n := range nodes {
		if n.Status != warren.NodeReady {
			return "", fmt.Errorf("%s is not ready: %s", n.Name, n.StatusMessage)
		}
		ready = append(ready, fmt.Sprintf("%s is ready, on %s", n.Name, n.VMM))
	}
	return strings.Join(ready, "; "), err
}

func checkEngine(assetsDir string) error {
	wasm, err := os.ReadFile(assets.EnginePath(assetsDir))
	if err != nil || interp.CheckEngine(wasm) != nil {
		return errors.New("their engine is missing or damaged; install npm, and run `sudo warren setup`")
	}
	return nil
}
