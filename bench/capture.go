package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

const (
	maxPauseShare  = 0.2
	maxCopiedRatio = 1.5
)

// cost is the median cost of a fork to its parent.
type cost struct {
	paused, scan, stock time.Duration
	copied              int64
}

// measureCapture compares forks of a small and a large guest with each other, and with stock snapshots.
func measureCapture(ctx context.Context, node *nodeproc.Node, vmm string, rounds int) error {
	var (
		errs   []error
		copied []int64
	)
	for _, size := range []bytesize.Size{512 << 20, 4 << 30} {
		c, err := forkCost(ctx, node, vmm, int64(size), rounds)
		if err != nil {
			return err
		}
		share := float64(c.paused) / float64(c.stock)
		copied, errs = append(copied, c.copied), append(errs, verdict(share <= maxPauseShare,
			"at %s a fork paused its parent for %d ms, with a scan of %.1f ms, and a stock snapshot for %d ms: %.3f of it; the target is %.1f",
			size, c.paused.Milliseconds(), c.scan.Seconds()*1000, c.stock.Milliseconds(), share, maxPauseShare))
	}
	ratio := float64(copied[1]) / float64(copied[0])
	return errors.Join(append(errs, verdict(ratio <= maxCopiedRatio, "it copied %s of the small guest and %s of the large, %.2f times; the target is %.1f",
		bytesize.Size(copied[0]), bytesize.Size(copied[1]), ratio, maxCopiedRatio))...)
}

func forkCost(ctx context.Context, node *nodeproc.Node, vmm string, size int64, rounds int) (c cost, err error) {
	var (
		pauses, scans, stocks []time.Duration
		copies                []int64
	)
	for range rounds {
		parent, err := node.Admin.CreateSandbox(ctx, client.SandboxSpec{MemBytes: size})
		if err != nil {
			return c, err
		}
		if result, err := node.Admin.Run(ctx, parent.ID, client.Command{Line: "head -c 16M /dev/urandom >/dev/shm/dirty"}); err != nil || result.ExitCode != 0 {
			return c, errors.Join(err, fmt.Errorf("dirty the memory: %+v", result))
		}
		children, err := node.Admin.ForkSandbox(ctx, parent.ID, 1)
		if remove(ctx, node.Admin, children...); err != nil {
			return c, err
		}
		logged := regexp.MustCompile(`machine=` + parent.ID + ` paused=(\S+) scan=(\S+) dirty_bytes=(\d+)`).FindStringSubmatch(node.Log())
		if logged == nil {
			return c, errors.New("the node didn't log the capture")
		}
		paused, _ := time.ParseDuration(logged[1])
		scan, _ := time.ParseDuration(logged[2])
		copied, _ := strconv.ParseInt(logged[3], 10, 64)
		stock, err := stockSnapshot(ctx, vmm, workDir(node, parent))
		if remove(ctx, node.Admin, parent); err != nil {
			return c, fmt.Errorf("take a stock snapshot: %w", err)
		}
		pauses, scans, stocks, copies = append(pauses, paused), append(scans, scan), append(stocks, stock), append(copies, copied)
	}
	return cost{median(pauses), median(scans), median(stocks), median(copies)}, nil
}
