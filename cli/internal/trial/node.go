package trial

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/internal/osthread"
	"github.com/warren-sandbox/warren/node/vmm"
)

// stopLimit is how long a node has to end before it is killed.
const stopLimit = 10 * time.Second

// node is the throw-away node's process.
type node struct {
	// Client and adminKey are set once it answers.
	*client.Client
	adminKey string

	dir, logPath string
	cmd          *exec.Cmd
	exited       chan struct{}
}

// startNode calls ended when the process has, with the reason.
func startNode(cfg Config, w *workspace, s *server, imageDir string, ended func(error)) (*node, error) {
	n := &node{dir: w.nodeDir(), logPath: filepath.Join(w.dir, "log"), exited: make(chan struct{})}
	ca := filepath.Join(w.dir, "server.pem")
	if err := os.WriteFile(ca, s.certificatePEM, 0o600); err != nil {
		return nil, err
	}
	log, err := os.Create(n.logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	n.cmd = exec.Command(cfg.Program, "serve",
		"--name", "doctor", "--listen", "127.0.0.1:0", "--data-dir", n.dir, "--assets-dir", cfg.AssetsDir, "--vmm", cfg.VMM,
		"--default-memory", "512MiB", "--default-disk", "1GiB", "--boot-timeout", bootLimit.String(),
		"--egress-proxy", s.url, "--egress-ca", ca)
	// What the node is never given, it can't log.
	n.cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + os.TempDir()}
	// As its input, the workspace's lock lasts as long as the node does, and reaches none of its children.
	n.cmd.Stdin = w.lock
	n.cmd.Stdout = log
	n.cmd.Stderr = log
	// Ctrl-C is for this process alone. If this process is killed, so is the node, and the next run clears away the rest.
	n.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}

	started := make(chan error, 1)
	go func() {
		defer close(n.exited)
		// The parent whose death signals the node is this thread, so it waits too.
		_ = osthread.Disposable(func() error {
			err := preventLinks(imageDir)
			if err == nil {
				err = n.cmd.Start()
			}
			started <- err
			if err == nil {
				_ = n.cmd.Wait()
				ended(fmt.Errorf("the node ended (%s); its log ends with: %s", n.cmd.ProcessState, n.lastLine()))
			}
			return nil
		})
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return n, nil
}

// preventLinks makes dir a mount of its own, for this thread and its children, so that a node
// copies an image there instead of linking to it. The first user to start on a root disk claims
// its inode for good, and that must be one of the real node's.
func preventLinks(dir string) error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("unshare mounts: %w", err)
	}
	if err := unix.Mount(dir, dir, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount %s: %w", dir, err)
	}
	return nil
}

// await returns the node's description of itself, once it answers.
func (n *node) await(ctx context.Context) (warren.Node, error) {
	endpoint, err := os.ReadFile(filepath.Join(n.dir, "endpoint"))
	for err != nil {
		if err := vmm.Sleep(ctx, 20*time.Millisecond); err != nil {
			return warren.Node{}, err
		}
		endpoint, err = os.ReadFile(filepath.Join(n.dir, "endpoint"))
	}
	key, err := os.ReadFile(filepath.Join(n.dir, control.AdminKeyFile))
	if err != nil {
		return warren.Node{}, err
	}
	n.adminKey = strings.TrimSpace(string(key))
	n.Client, err = client.New(client.Config{Endpoint: strings.TrimSpace(string(endpoint)), APIKey: n.adminKey})
	if err != nil {
		return warren.Node{}, err
	}
	return n.Node(ctx, "doctor")
}

// stop returns once the process has ended. It leaves its machines to [workspace.remove].
func (n *node) stop() {
	_ = n.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-n.exited:
	case <-time.After(stopLimit):
		_ = n.cmd.Process.Kill()
		<-n.exited
	}
}

func (n *node) log() string {
	data, _ := os.ReadFile(n.logPath)
	return string(data)
}

func (n *node) lastLine() string {
	log := strings.TrimSpace(n.log())
	return log[strings.LastIndexByte(log, '\n')+1:]
}
