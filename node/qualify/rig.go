package qualify

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor"
)

const (
	machinePrefix = "machine-"
	rootBytes     = 64 << 20
)

// shape has memory on both sides of the hole below 4 GiB, where a wrong offset corrupts a guest
// silently. The host only pays for what the guest touches.
var shape = warren.Shape{VCPUs: 1, MemBytes: 3<<30 + 256<<20, FSCapacityBytes: 64 << 20}

// rig makes machines in a directory. Their root is empty, so only the guest agent runs in them.
type rig struct {
	Config
	build cloudhypervisor.Build
	lock  *os.File
	// host is nil until [rig.use].
	host *vmm.Host
	// names counts the paths that have been given out.
	names int
	// timedOut is for [Result.TimedOut].
	timedOut bool
}

func openRig(ctx context.Context, c Config, build cloudhypervisor.Build) (_ *rig, err error) {
	r := &rig{Config: c, build: build}
	if r.lock, err = lockDir(ctx, c.Dir); err != nil {
		return nil, err
	}
	// A run that was killed leaves its machines running.
	err = r.clear(ctx)
	if err == nil {
		err = r.installFiles(ctx)
	}
	if err != nil {
		closeErr := r.close(context.WithoutCancel(ctx))
		return nil, errors.Join(fmt.Errorf("prepare %s: %w", c.Dir, err), closeErr)
	}
	return r, nil
}

// lockDir makes a directory, and waits until it is the caller's alone.
func lockDir(ctx context.Context, dir string) (*os.File, error) {
	for {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		f, err := os.Open(dir)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		// Its last holder may have removed it.
		locked, _ := f.Stat()
		named, _ := os.Stat(dir)
		if err == nil && os.SameFile(locked, named) {
			return f, nil
		}
		_ = f.Close()
		if err != nil && !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("lock %s: %w", dir, err)
		}
		if err := vmm.Sleep(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

func (r *rig) in(name string) string { return filepath.Join(r.Dir, name) }

func (r *rig) newPath(prefix string) string {
	r.names++
	return r.in(fmt.Sprint(prefix, r.names))
}

func (r *rig) installFiles(ctx context.Context) error {
	if err := cowfs.Share(ctx, r.Kernel, r.in(vmm.KernelFile)); err != nil {
		return err
	}
	if err := os.WriteFile(r.in(vmm.InitramfsFile), r.Initramfs, 0o444); err != nil {
		return err
	}
	root := r.in(vmm.RootFile)
	if err := cowfs.NewDisk(ctx, root, rootBytes); err != nil {
		return err
	}
	// A writable disk has spare bytes, and pmem takes whole huge pages.
	if err := os.Truncate(root, rootBytes); err != nil {
		return err
	}
	return os.Chmod(root, 0o444)
}

// use chooses how the next machines are made. None may be running.
func (r *rig) use(methods cloudhypervisor.Methods, device vmm.RootDevice) (err error) {
	if r.host != nil {
		r.host.Close()
	}
	r.host, err = vmm.NewHost(vmm.Config{
		Driver: cloudhypervisor.New(r.build, methods), RootDevice: device, Scope: r.Dir,
		Kernel: r.in(vmm.KernelFile), Initramfs: r.in(vmm.InitramfsFile), Log: slog.New(slog.DiscardHandler),
	})
	return err
}

// clear ends every machine in the directory, and empties it.
func (r *rig) clear(ctx context.Context) error {
	if err := r.use(cloudhypervisor.Methods{}, vmm.RootBlock); err != nil {
		return err
	}
	machines, _ := fs.Glob(os.DirFS(r.Dir), machinePrefix+"*")
	for _, name := range machines {
		m, err := r.host.Adopt(ctx, r.in(name), vmm.Console(r.newPath("console-")))
		if m != nil {
			err = m.Destroy(ctx)
		}
		if err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(r.Dir)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(r.in(entry.Name())))
	}
	return err
}

func (r *rig) close(ctx context.Context) error {
	defer r.lock.Close()
	err := r.clear(ctx)
	if r.host != nil {
		r.host.Close()
	}
	return errors.Join(err, os.Remove(r.Dir))
}

// saved is a machine that clones can start from.
type saved struct {
	dir    string
	device vmm.RootDevice
	// memory is nil for a template.
	memory *vmm.Saved
	// files is what its guest holds.
	files contents
	// filled is how long its guest took to be given its ballast, which says how slow the host is.
	filled time.Duration
}

func (s saved) disk() string { return filepath.Join(s.dir, vmm.DiskFile) }

// guest is a machine whose agent has answered.
type guest struct {
	machine.Machine
	agent  *client.Client
	booter boot.Booter
	disk   string
}

func (r *rig) up(ctx context.Context, spec vmm.Spec) (*guest, error) {
	spec.Dir, spec.Console = r.newPath(machinePrefix), vmm.Console(r.newPath("console-"))
	spec.Shape, spec.Root = shape, r.in(vmm.RootFile)
	booter := boot.Booter{Host: machine.Real(r.host), Timeout: r.Timeout}
	m, err := booter.Up(ctx, spec, wire.Identity{Hostname: "qualify"})
	if err != nil {
		return nil, err
	}
	return &guest{Machine: m, agent: client.New(m.Dial), booter: booter, disk: spec.Disk}, nil
}

func (r *rig) clone(ctx context.Context, from saved) (*guest, error) {
	disk := r.newPath("disk-")
	if err := cowfs.Clone(ctx, from.disk(), disk); err != nil {
		return nil, err
	}
	return r.up(ctx, vmm.Spec{Origin: vmm.Clone, Template: from.dir, Saved: from.memory, Disk: disk})
}

// end is safe to repeat. A machine that won't end is reported when the rig closes.
func (g *guest) end(ctx context.Context) { _ = g.Destroy(context.WithoutCancel(ctx)) }

// call bounds the calls that do makes to the guest.
func (g *guest) call(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := g.While(ctx)
	defer cancel()
	ctx, cancel = context.WithTimeoutCause(ctx, g.booter.Timeout, fmt.Errorf("%w within %s", errSlow, g.booter.Timeout))
	defer cancel()
	err := do(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
