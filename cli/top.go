package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

const (
	topInterval = time.Second
	// The terminal's second screen, with no cursor, leaves the first as it was.
	enterScreen = "\x1b[?1049h\x1b[?25l"
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[K"
	clearRest   = "\x1b[J"
)

func topCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "top", Short: "Show what running sandboxes take of their hosts", Args: arguments(0, 0),
		Long: `Show what running sandboxes take of their hosts, the busiest first. On a terminal
it goes on until it is interrupted. To a pipe, or with --json, it prints once.

CPU is 100% for each processor kept busy. MEMORY is what the sandbox shares with
no other. DISK is what its writable disk takes.`,
	}
	var q client.UsageQuery
	cmd.Flags().BoolVarP(&q.AllUsers, "all-users", "A", false, "show every user's (admins only)")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		first, err := c.Usage(ctx, q)
		switch {
		case err != nil:
			return err
		case out.json:
			return out.value(first, "")
		case term.IsTerminal(int(os.Stdout.Fd())):
			watchUsage(ctx, c, q, first, cmd.OutOrStdout())
			return nil
		}
		if !sleep(ctx, topInterval) {
			return ctx.Err()
		}
		second, err := c.Usage(ctx, q)
		if err != nil {
			return err
		}
		if missing := missingNodes(second); missing != "" {
			cmd.PrintErrln("warren:", missing)
		}
		return out.value(nil, usageTable(first, second))
	})
	return cmd
}

// watchUsage draws until ctx ends. It outlasts a restart of the node, and says meanwhile what is wrong.
func watchUsage(ctx context.Context, c *client.Client, q client.UsageQuery, latest warren.UsageReport, screen io.Writer) {
	_, _ = io.WriteString(screen, enterScreen)
	defer func() { _, _ = io.WriteString(screen, leaveScreen) }()
	var earlier warren.UsageReport
	problem := missingNodes(latest)
	for {
		width, height, _ := term.GetSize(int(os.Stdout.Fd()))
		heading := fmt.Sprintf("%s  %d running  %s", time.Now().Format(time.TimeOnly), len(latest.Items), printable(problem))
		_, _ = io.WriteString(screen, frame(heading+"\n\n"+usageTable(earlier, latest), cmp.Or(width, 80), cmp.Or(height, 24)))
		if !sleep(ctx, topInterval) {
			return
		}
		brief, cancel := context.WithTimeout(ctx, 10*time.Second)
		next, err := c.Usage(brief, q)
		cancel()
		if err != nil {
			problem = "out of date: " + err.Error()
		} else {
			earlier = latest
			latest = next
			problem = missingNodes(next)
		}
	}
}

// frame draws over the last one, and leaves out what would wrap or scroll.
func frame(text string, width, height int) string {
	lines := strings.Split(text, "\n")
	lines = lines[:min(len(lines), height)]
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.*s%s", width-1, line, clearLine)
	}
	return home + strings.Join(lines, "\n") + clearRest
}

func usageTable(earlier, latest warren.UsageReport) string {
	before := map[string]warren.SandboxUsage{}
	load := map[string]float64{}
	for _, u := range earlier.Items {
		before[u.ID] = u
	}
	for _, u := range latest.Items {
		if cpus, ok := u.CPUsSince(before[u.ID]); ok {
			load[u.ID] = cpus
		}
	}
	items := slices.Clone(latest.Items)
	// By whole percents, so that idle sandboxes keep their places.
	slices.SortStableFunc(items, func(a, b warren.SandboxUsage) int { return cmp.Compare(int(100*load[b.ID]), int(100*load[a.ID])) })
	return tabulate(items, "NAME\tCPU\tVCPUS\tMEMORY\tDISK\tUSER\tNODE", func(u warren.SandboxUsage) []any {
		cpu := "-"
		if cpus, ok := load[u.ID]; ok {
			cpu = fmt.Sprintf("%d%%", int(100*cpus))
		}
		memory := usedOf[bytesize.Size](u.MemUsedBytes, &u.MemBytes)
		disk := usedOf[bytesize.Size](u.FSUsedBytes, &u.FSCapacityBytes)
		return []any{u.Name, cpu, u.VCPUs, memory, disk, u.CreatedBy, u.Node}
	})
}

func missingNodes(r warren.UsageReport) string {
	if len(r.MissingNodes) == 0 {
		return ""
	}
	return "sandboxes are left out, because their nodes didn't answer: " + strings.Join(r.MissingNodes, ", ")
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
