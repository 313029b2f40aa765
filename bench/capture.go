package bench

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

// cost has what forks cost their parents.
type cost struct {
	paused, scan, stock []time.Duration
	copied              []float64
}

// measureCapture compares forks of a small and a large guest with each other, and with stock snapshots.
func measureCapture(ctx context.Context, r *rig, m *Measure) error {
	node, err := r.node(ctx)
	if err != nil {
		return err
	}
	var copied []float64
	for _, size := range []bytesize.Size{512 << 20, 4 << 30} {
		c, err := forkCost(ctx, node, r.driver.Traits().Name, int64(size), r.Rounds)
		if err != nil {
			return err
		}
		at := " at " + size.String()
		paused := m.times("A fork's pause"+at, c.paused...)
		m.times("  Of which the scan"+at, c.scan...)
		stock := m.times("A stock snapshot"+at, c.stock...)
		m.atMost("The pause against a stock snapshot"+at, paused/stock, 0.2, ratio)
		copied = append(copied, m.values("Copied"+at, mib, c.copied...))
	}
	m.atMost("Copied of the large guest against the small", copied[1]/copied[0], 1.5, ratio)
	return nil
}

func forkCost(ctx context.Context, node *nodeproc.Node, vmm string, size int64, rounds int) (c cost, err error) {
	for range rounds {
		parent, err := node.Admin.CreateSandbox(ctx, client.SandboxSpec{MemBytes: size})
		if err != nil {
			return c, err
		}
		result, err := node.Admin.Run(ctx, parent.ID, client.Command{Line: "head -c 16M /dev/urandom >/dev/shm/dirty"})
		if err != nil || result.ExitCode != 0 {
			return c, errors.Join(err, fmt.Errorf("dirty the memory: %+v", result))
		}
		children, err := node.Admin.ForkSandbox(ctx, parent.ID, 1)
		remove(ctx, node.Admin, children...)
		if err != nil {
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
		remove(ctx, node.Admin, parent)
		if err != nil {
			return c, fmt.Errorf("take a stock snapshot: %w", err)
		}
		c.paused = append(c.paused, paused)
		c.scan = append(c.scan, scan)
		c.stock = append(c.stock, stock)
		c.copied = append(c.copied, inMiB(copied))
	}
	return c, nil
}
