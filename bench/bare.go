package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	guest "github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/osthread"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor"
)

// kit has the files of a node's template, for hypervisors that run with no node and no jail.
type kit struct {
	driver vmm.Driver
	// dir is like the working directory of a clone of the template.
	dir  string
	plan vmm.Plan
	run  warren.RunConfig
}

// newKit takes them from a new sandbox, which it deletes. They stay on the node's filesystem, and so in its page cache.
func newKit(ctx context.Context, r *rig, node *nodeproc.Node, like warren.Sandbox) (_ *kit, err error) {
	defer remove(ctx, node.Admin, like)
	k := &kit{driver: r.driver, run: like.RunConfig}
	if k.dir, err = os.MkdirTemp(node.FilesDir(), "kit-"); err != nil {
		return nil, err
	}
	work := workDir(node, like)
	if err := shareAll(ctx, work, k.dir); err != nil {
		return nil, err
	}
	if err := os.Link(filepath.Join(work, "../origin", vmm.KernelFile), k.in(vmm.KernelFile)); err != nil {
		return nil, err
	}
	template, err := templateWith(node, k.in(vmm.MemoryFile))
	if err != nil {
		return nil, err
	}
	if err := os.Link(filepath.Join(template, vmm.DiskFile), k.in(vmm.DiskFile)); err != nil {
		return nil, err
	}
	host := &vmm.Host{Config: vmm.Config{Log: slog.Default()}, Traits: r.driver.Traits()}
	if _, err := os.Stat(k.in(vmm.ToolsFile)); err == nil {
		host.Tools = k.in(vmm.ToolsFile)
	}
	k.plan, err = host.Plan(vmm.Spec{Origin: vmm.Clone, Shape: like.Shape, Root: k.in(vmm.RootFile)})
	_, methods, _ := cloudhypervisor.Parts(r.driver)
	k.plan.MapsMemory = methods.CopyOnWrite
	return k, err
}

func (k *kit) in(name string) string { return filepath.Join(k.dir, name) }

func (k *kit) close() { _ = os.RemoveAll(k.dir) }

// templateWith returns the directory of the template that has a memory file.
func templateWith(node *nodeproc.Node, memory string) (string, error) {
	want, _ := os.Stat(memory)
	dirs, _ := filepath.Glob(filepath.Join(node.FilesDir(), "templates", "*"))
	for _, dir := range dirs {
		if info, err := os.Stat(filepath.Join(dir, vmm.MemoryFile)); err == nil && os.SameFile(info, want) {
			return dir, nil
		}
	}
	return "", errors.New("the node has no template to compare with")
}

// shareAll gives one hypervisor's directory the files of another's, but for its disk and its locks.
// They are hard links if they can be.
func shareAll(ctx context.Context, from, to string) error {
	return fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		source, target := filepath.Join(from, name), filepath.Join(to, name)
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(target, 0o700)
		case !entry.Type().IsRegular() || name == vmm.DiskFile || filepath.Ext(name) == ".lock":
			return nil
		case os.Link(source, target) == nil:
			return nil
		}
		return cowfs.Clone(ctx, source, target)
	})
}

// bare is a hypervisor that runs as root, with no jail.
type bare struct {
	driver    vmm.Driver
	dir       vmm.Dir
	namespace *network.Namespace
	process   *exec.Cmd
	// ended is closed when that has.
	ended chan struct{}
	// unanswered counts the tries to reach its guest that timed out.
	unanswered int64
}

// prepare makes a directory under parent, a disk and a network namespace for one. The caller ends it.
func (k *kit) prepare(ctx context.Context, parent string) (_ *bare, err error) {
	dir, err := os.MkdirTemp(parent, "bare-")
	if err != nil {
		return nil, err
	}
	b := &bare{driver: k.driver, dir: vmm.Dir(dir)}
	err = shareAll(ctx, k.dir, dir)
	if err == nil {
		err = cowfs.Clone(ctx, k.in(vmm.DiskFile), filepath.Join(dir, vmm.DiskFile))
	}
	if err == nil {
		b.namespace, err = network.New(0)
	}
	if err != nil {
		b.end()
		return nil, err
	}
	return b, nil
}

// launch returns a context that ends when the process does.
func (b *bare) launch(ctx context.Context, path string, args ...string) (context.Context, error) {
	process := exec.Command(path, args...)
	process.Dir = string(b.dir)
	log, err := os.Create(filepath.Join(process.Dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	process.Stderr = log
	if err := b.inside(process.Start); err != nil {
		return nil, err
	}
	b.process, b.ended = process, make(chan struct{})
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		_ = process.Wait()
		said, _ := os.ReadFile(log.Name())
		cancel(fmt.Errorf("the hypervisor ended: %s: %.1000s", process.ProcessState, said))
		close(b.ended)
	}()
	return ctx, nil
}

// inside does something in its network namespace.
func (b *bare) inside(do func() error) error {
	return osthread.Disposable(func() error {
		if err := b.namespace.Enter(); err != nil {
			return err
		}
		return do()
	})
}

// dial tries until the guest takes a connection to its agent's port.
func (b *bare) dial(ctx context.Context) (net.Conn, error) {
	limit := 250 * time.Millisecond
	for wait := time.Millisecond; ; wait = min(2*wait, 50*time.Millisecond) {
		// A try that comes too early can go unanswered.
		try, cancel := context.WithTimeout(ctx, limit)
		conn, err := b.driver.Dial(try, b.dir, b.namespace)
		if try.Err() != nil {
			limit += limit / 4
			b.unanswered++
		}
		cancel()
		if err == nil {
			return conn, nil
		}
		if err := vmm.Sleep(ctx, wait); err != nil {
			return nil, err
		}
	}
}

// greet gives the guest an identity, and thaws it.
func (b *bare) greet(ctx context.Context) (*guest.Client, error) {
	agent := guest.New(b.dial)
	id := identity()
	id.Entropy = []byte(id.MachineID)
	id.HangUp = true
	for {
		id.Time = time.Now()
		// The first connection after a restore can be reset.
		if err := agent.AfterRestore(ctx, id); !errors.Is(err, warren.ErrUnavailable) {
			return agent, err
		}
	}
}

func (b *bare) end() {
	if b.process != nil {
		_ = b.process.Process.Kill()
		<-b.ended
	}
	if b.namespace != nil {
		_ = b.namespace.Close()
	}
	_ = os.RemoveAll(string(b.dir))
}

// restore starts the hypervisor on the template, and returns once the guest has answered on its agent's port.
func (k *kit) restore(ctx context.Context, b *bare) error {
	path, args := k.driver.Command(k.plan)
	ctx, err := b.launch(ctx, path, args...)
	if err != nil {
		return err
	}
	if err := k.driver.Start(ctx, b.dir, k.plan, nil); err != nil {
		return err
	}
	conn, err := b.dial(ctx)
	if err != nil {
		return err
	}
	return conn.Close()
}
