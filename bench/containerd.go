package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// containerd is a daemon that images are pulled into for comparison.
type containerd struct {
	other
	// root is where it stores them.
	root string
}

func startContainerd(ctx context.Context, r *rig, root string) (containerd, error) {
	if os.Geteuid() != 0 {
		return containerd{}, errors.New("containerd needs root; use sudo")
	}
	config := fmt.Sprintf("version = 2\nroot = %q\nstate = \"$DIR/state\"\n", root) +
		"disabled_plugins = [\"io.containerd.grpc.v1.cri\", \"io.containerd.internal.v1.opt\"]\n[grpc]\naddress = \"$DIR/socket\"\n"
	daemon, err := startOther(ctx, r, "socket", config, "--version", "containerd", "--config", "config")
	return containerd{daemon, root}, err
}

func (c containerd) images(ctx context.Context, args ...string) error {
	args = append([]string{"--address", filepath.Join(c.dir, "socket"), "images"}, args...)
	output, err := exec.CommandContext(ctx, "ctr", args...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("ctr: %w: %s", err, output[max(len(output)-1000, 0):])
	}
	return nil
}

// pull pulls and unpacks an image.
func (c containerd) pull(ctx context.Context, ref string) error {
	return c.images(ctx, "pull", "--plain-http", ref)
}

// timePull leaves out the time that ctr takes to start and to connect, which it finds with a command that does nothing.
func (c containerd) timePull(ctx context.Context, ref string) (time.Duration, error) {
	syscall.Sync()
	began := time.Now()
	if err := c.images(ctx, "ls", "name==none"); err != nil {
		return 0, err
	}
	idle := time.Since(began)
	began = time.Now()
	err := c.pull(ctx, ref)
	return time.Since(began) - idle, err
}

// unpackedBytes is what its overlay snapshotter takes. That leaves out the compressed layers, which it keeps too.
func (c containerd) unpackedBytes(ctx context.Context) (bytes int64, _ error) {
	syscall.Sync()
	output, err := exec.CommandContext(ctx, "du", "-sB1", filepath.Join(c.root, "io.containerd.snapshotter.v1.overlayfs")).Output()
	if err != nil {
		return 0, fmt.Errorf("du: %w", err)
	}
	_, err = fmt.Sscan(string(output), &bytes)
	return bytes, err
}
