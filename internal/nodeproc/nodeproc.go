// Package nodeproc runs `warren serve` as a child process, for tests and benchmarks.
package nodeproc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/waypoint"
	"github.com/warren-sandbox/warren/node/ownfs"
)

// Node is a node's process. Its first six fields are the caller's to set. It listens on loopback, unless Endpoint is set too.
type Node struct {
	// Bin holds warren and warren-guest.
	Bin, AssetsDir, Dir string
	// Args are further flags for `warren serve`.
	Args []string
	// Inside, if it is set, runs what starts the process in another network namespace.
	Inside func(start func() error) error
	// Apart keeps the terminal's signals from it, so that it is still there for [Node.Close].
	Apart bool

	Endpoint, AdminKey string
	Admin              *client.Client
	cmd                *exec.Cmd
	exited             chan struct{}
}

// DataDir is the node's data directory.
func (n *Node) DataDir() string { return filepath.Join(n.Dir, "data") }

// FilesDir is the part of that which has its sandboxes, snapshots and images.
func (n *Node) FilesDir() string { return ownfs.Locate(n.DataDir()) }

// Waypoints is where files hold the node at the steps that they name.
func (n *Node) Waypoints() string { return n.Dir }

// PID is that of the node's process.
func (n *Node) PID() int { return n.cmd.Process.Pid }

// Log returns all that the node has logged.
func (n *Node) Log() string {
	data, _ := os.ReadFile(filepath.Join(n.Dir, "log"))
	return string(data)
}

// Start returns once the node listens. After the first time, it is on the same port.
func (n *Node) Start(ctx context.Context) error {
	log, err := os.OpenFile(filepath.Join(n.Dir, "log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	listen := cmp.Or(strings.TrimPrefix(n.Endpoint, "http://"), "127.0.0.1:0")
	args := []string{"serve", "--data-dir", n.DataDir(), "--assets-dir", n.AssetsDir, "--listen", listen}
	args = append(args, n.Args...)
	n.cmd = exec.Command(filepath.Join(n.Bin, "warren"), args...)
	n.cmd.Env = append(os.Environ(), waypoint.Variable+"="+n.Waypoints())
	n.cmd.Stdout = log
	n.cmd.Stderr = log
	n.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: n.Apart}
	if n.Inside != nil {
		err = n.Inside(n.cmd.Start)
	} else {
		err = n.cmd.Start()
	}
	if err != nil {
		return err
	}
	cmd := n.cmd
	exited := make(chan struct{})
	n.exited = exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	if err := n.await(ctx, "/healthz"); err != nil {
		return err
	}
	key, err := os.ReadFile(filepath.Join(n.DataDir(), "admin.key"))
	if err != nil {
		return err
	}
	n.AdminKey = strings.TrimSpace(string(key))
	n.Admin, err = client.New(client.Config{Endpoint: n.Endpoint, APIKey: n.AdminKey})
	return err
}

// Restart ends the node and starts it with further flags.
func (n *Node) Restart(ctx context.Context, args ...string) error {
	n.Signal(syscall.SIGTERM)
	n.Args = append(n.Args, args...)
	return n.Start(ctx)
}

// AwaitReady returns once the node's default template is built.
func (n *Node) AwaitReady(ctx context.Context) error { return n.await(ctx, "/readyz") }

func (n *Node) await(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	for {
		if n.Endpoint == "" {
			endpoint, _ := os.ReadFile(filepath.Join(n.DataDir(), "endpoint"))
			n.Endpoint = strings.TrimSpace(string(endpoint))
		}
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, n.Endpoint+path, nil)
		if resp, err := http.DefaultClient.Do(req); err == nil {
			_ = resp.Body.Close()
			if resp.StatusCode == http.StatusOK {
				return nil
			}
		}
		select {
		case <-n.exited:
			return fmt.Errorf("the node exited:\n%s", n.Log())
		case <-ctx.Done():
			return fmt.Errorf("wait for %s: %w:\n%s", path, ctx.Err(), n.Log())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Signal sends the node a signal that ends it, and waits for that.
func (n *Node) Signal(sig syscall.Signal) {
	_ = n.cmd.Process.Signal(sig)
	<-n.exited
}

// Exited reports whether the process has ended.
func (n *Node) Exited() bool {
	select {
	case <-n.exited:
		return true
	default:
		return n.exited == nil
	}
}

// Close deletes every sandbox, which would otherwise outlive the node, and then ends it and unmounts its files.
func (n *Node) Close() error {
	err := n.end()
	return errors.Join(err, ownfs.Unmount(n.DataDir()))
}

func (n *Node) end() error {
	if n.Admin == nil {
		if n.exited != nil {
			n.Signal(syscall.SIGTERM)
		}
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	select {
	case <-n.exited:
		if err := n.Start(ctx); err != nil {
			return err
		}
	default:
	}
	defer n.Signal(syscall.SIGTERM)
	for {
		sandboxes, err := n.Admin.Sandboxes(ctx, client.Filter{AllUsers: true})
		if err != nil || len(sandboxes) == 0 {
			return err
		}
		for _, sb := range sandboxes {
			if err := n.Admin.DeleteSandbox(ctx, sb.ID); err != nil && !errors.Is(err, warren.ErrNotFound) {
				return err
			}
		}
	}
}

// PeakMemory returns the most memory that the node's process has had since
// [Node.ResetPeakMemory], in bytes.
func (n *Node) PeakMemory() (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.PID()))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	_, err = fmt.Sscan(rest, &kib)
	return kib << 10, err
}

// ResetPeakMemory makes the peak what the process has now.
func (n *Node) ResetPeakMemory() error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", n.PID()), []byte("5"), 0)
}
