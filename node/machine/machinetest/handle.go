package machinetest

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/memnet"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

var errNoNetwork = errors.New("a fake machine has none")

// handle is a [VM] as one run of a node sees it. It is a machine.Machine.
type handle struct {
	vm      *VM
	process *Process
	dir     string
	console vmm.Console
	// held ends when the node releases the machine, or is killed.
	held      context.Context
	release   context.CancelFunc
	destroyed bool
}

func (h *host) newHandle(vm *VM, dir string, console vmm.Console) *handle {
	held, release := context.WithCancel(h.process.alive)
	return &handle{vm: vm, process: h.process, dir: dir, console: console, held: held, release: release}
}

// request makes a request of the hypervisor. It calls act with the machine's lock held.
func (m *handle) request(ctx context.Context, point string, act func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := m.process.pass(point, m.vm); err != nil {
		return m.Failure("%s: %w", traits.Name, err)
	}
	vm := m.vm
	vm.mu.Lock()
	defer vm.mu.Unlock()
	defer vm.changed.Broadcast()
	if vm.alive.Err() != nil {
		return m.Ending()
	}
	if vm.unstalled.Err() != nil {
		return context.Cause(vm.unstalled)
	}
	return act()
}

func (m *handle) PackedRoot() string {
	path := filepath.Join(m.dir, vmm.RootFile)
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}

func (m *handle) Dial(ctx context.Context) (net.Conn, error) {
	vm := m.vm
	if err := m.process.pass("machine.Dial", vm); err != nil {
		return nil, err
	}
	vm.mu.Lock()
	defer vm.mu.Unlock()
	err := vm.await(ctx, func() bool { return !vm.paused || vm.unstalled.Err() != nil })
	switch {
	case err != nil:
		return nil, err
	case vm.unstalled.Err() != nil:
		return nil, context.Cause(vm.unstalled)
	case m.held.Err() != nil:
		return nil, errEnded
	}
	vm.calls++
	near, far := memnet.Pipe()
	c := &call{vm: vm, number: vm.calls, conn: far}
	go c.serve(m.held, vm.unstalled)
	return stallingConn{near, vm.unstalled}, nil
}

// stallingConn fails with its machine's stall, if that is what ended it.
type stallingConn struct {
	net.Conn
	unstalled context.Context
}

func (c stallingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil && c.unstalled.Err() != nil {
		return n, context.Cause(c.unstalled)
	}
	return n, err
}

func (m *handle) Pause(ctx context.Context) error  { return m.setPaused(ctx, "machine.Pause", true) }
func (m *handle) Resume(ctx context.Context) error { return m.setPaused(ctx, "machine.Resume", false) }

func (m *handle) setPaused(ctx context.Context, point string, paused bool) error {
	return m.request(ctx, point, func() error {
		m.vm.paused = paused
		m.vm.resetThawTimer()
		return nil
	})
}

func (m *handle) CapCPU(int) error { return m.process.pass("machine.CapCPU", m.vm) }

func (m *handle) Destroy(context.Context) error {
	if m.destroyed {
		return nil
	}
	if err := m.process.pass("machine.Destroy", m.vm); err != nil {
		return err
	}
	m.vm.Kill()
	m.release()
	m.destroyed = true
	return os.RemoveAll(m.dir)
}

func (m *handle) While(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unstalled := m.vm.untilStalled()
	if unstalled.Err() != nil {
		cancel(context.Cause(unstalled))
	}
	go func() {
		select {
		case <-unstalled.Done():
			cancel(context.Cause(unstalled))
		case <-m.Done():
			cancel(m.Ending())
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

func (m *handle) OnStall(changed func()) {
	if m.held.Err() == nil {
		m.vm.update(func() { m.vm.onStall = changed })
	}
}

func (m *handle) SetFinishing(finishing bool) {
	if finishing && m.held.Err() == nil {
		m.vm.Continue()
	}
}

func (m *handle) Usage() (jail.Usage, error) {
	if m.vm.alive.Err() != nil {
		return jail.Usage{}, errEnded
	}
	return jail.Usage{MemBytes: regionBytes}, nil
}

func (m *handle) Counters() (vmm.Counters, error) {
	m.vm.mu.Lock()
	defer m.vm.mu.Unlock()
	info, err := os.Stat(m.vm.diskPath())
	if err != nil {
		return vmm.Counters{}, err
	}
	return vmm.Counters{At: time.Now(), DiskWritten: info.ModTime()}, nil
}

func (m *handle) Failure(format string, args ...any) error {
	return warren.Errorf(warren.ErrBootFailed, format, args...)
}

func (m *handle) Release()                          { m.release() }
func (m *handle) Done() <-chan struct{}             { return m.vm.alive.Done() }
func (m *handle) Ending() error                     { return m.Failure("%s was killed", traits.Name) }
func (m *handle) LastWords() string                 { return m.console.LastWords() }
func (m *handle) Stalled() error                    { return context.Cause(m.vm.untilStalled()) }
func (m *handle) Sockets() (network.Sockets, error) { return network.Sockets{}, errNoNetwork }
func (m *handle) CheckTap(context.Context) error    { return errNoNetwork }
func (m *handle) Mature(context.Context) error      { return nil }
func (m *handle) PID() int                          { return int(m.vm.Serial) }
func (m *handle) Flaw() string                      { return "" }
func (m *handle) Shape() warren.Shape               { return m.vm.saved.Shape }
func (m *handle) Saved() vmm.Saved                  { return m.vm.saved }
