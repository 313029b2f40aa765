package bench

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/vmm"
)

// rig is what measures share. Its Dir is the run's own.
type rig struct {
	Config
	driver    vmm.Driver
	driverErr error
	kernel    string
	// started is nil until a measure needs a node.
	started *nodeproc.Node
}

func (r *rig) openDriver(ctx context.Context) error {
	a, err := assets.Load(r.AssetsDir)
	if err != nil {
		return err
	}
	r.kernel = a.KernelSource
	builds := drivers.Config{
		Assets:      a,
		GuestBinary: filepath.Join(r.Bin, "warren-guest"),
		DataDir:     r.Dir,
		BootTimeout: 10 * time.Minute,
		Log:         slog.Default(),
	}
	if r.VMM != "auto" {
		r.driver, err = drivers.Open(ctx, r.VMM, builds)
		return err
	}
	r.driver, err = drivers.Open(ctx, drivers.CloudHypervisor, builds)
	if err != nil {
		r.driver, err = drivers.Open(ctx, drivers.QEMU, builds)
	}
	return err
}

func (r *rig) usesKVM() bool { return r.driver.Traits().Name == drivers.CloudHypervisor }

func (r *rig) canBoot() error {
	if os.Geteuid() != 0 {
		return errors.New("it starts machines, which needs root; use sudo")
	}
	return r.driverErr
}

// newNode returns a node that has not started, and whose sandboxes can reach nothing.
func (r *rig) newNode(name string, args ...string) (*nodeproc.Node, error) {
	if err := r.canBoot(); err != nil {
		return nil, err
	}
	n := &nodeproc.Node{Bin: r.Bin, AssetsDir: r.AssetsDir, Dir: filepath.Join(r.Dir, name), Apart: true, Args: append([]string{
		"--vmm", r.driver.Traits().Name, "--boot-timeout", "10m", "--no-egress", "--cpu-overcommit", "1000", "--memory-overcommit", "1000",
	}, args...)}
	return n, os.MkdirAll(n.Dir, 0o700)
}

// node returns the run's node.
func (r *rig) node(ctx context.Context) (*nodeproc.Node, error) {
	if r.started != nil {
		return r.started, r.started.AwaitReady(ctx)
	}
	n, err := r.newNode("node")
	if err != nil {
		return nil, err
	}
	r.started = n
	if err := n.Start(ctx); err != nil {
		return nil, err
	}
	return n, n.AwaitReady(ctx)
}

// clear deletes what a measure has left on the node.
func (r *rig) clear() error {
	if r.started == nil || r.started.Exited() || r.started.Admin == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
	defer cancel()
	for {
		left, err := r.started.Admin.Sandboxes(ctx, client.Filter{})
		if err != nil || len(left) == 0 {
			return err
		}
		for _, sb := range left {
			if err := r.started.Admin.DeleteSandbox(ctx, sb.ID); err != nil && !errors.Is(err, warren.ErrNotFound) {
				return err
			}
		}
	}
}

func (r *rig) close() error {
	if r.started == nil {
		return nil
	}
	return r.started.Close()
}

func remove(ctx context.Context, c *client.Client, all ...warren.Sandbox) {
	for _, sb := range all {
		// What is left goes at the end of the measure.
		_ = c.DeleteSandbox(ctx, sb.ID)
	}
}

// inTurn takes samples of each side by turns, so that all meet the same load. It drops the first of each.
func inTurn[T any](count int, sides ...func() (T, error)) ([][]T, error) {
	samples, err := allInTurn(count+1, sides...)
	for i := range samples {
		samples[i] = samples[i][1:]
	}
	return samples, err
}

// allInTurn is [inTurn] for samples that are too long to need a first turn.
func allInTurn[T any](count int, sides ...func() (T, error)) ([][]T, error) {
	samples := make([][]T, len(sides))
	for range count {
		for i, side := range sides {
			sample, err := side()
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], sample)
		}
	}
	return samples, nil
}

// settle leaves time for what follows a delete, such as the kernel's freeing of a namespace.
func settle() { time.Sleep(300 * time.Millisecond) }
