package vmm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm/diskguard"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

const (
	jailDir = "jail"
	// WorkDir is the part of a machine's directory that its hypervisor runs in.
	WorkDir = "vm"
	// originDir has second names, out of the hypervisor's reach, for the files that a capture shares.
	originDir = "origin"
	// driverWait bounds any one request to a hypervisor.
	driverWait = 2 * time.Minute
	// fullBelow is the free space under which a disk counts as full.
	fullBelow = 8 << 20
)

// Machine is a hypervisor's process, and all that was made for it.
type Machine struct {
	host    *Host
	driver  Driver
	dir     string
	record  record
	process *jail.Process
	network *network.Namespace
	// sockets are open from before the guest runs, unless socketsErr says why not.
	sockets    network.Sockets
	socketsErr error
	console    Console
	skipHoles  jail.Descriptors
	// booted is zero for a clone.
	booted time.Time
	// answering says that the guest has taken a connection since it last began to run.
	answering atomic.Bool
	// paused says that the node has paused it, and driving counts the node's requests that the hypervisor has yet to answer.
	paused  atomic.Bool
	driving atomic.Int32
	// examining is set while [Machine.examine] is at work.
	examining atomic.Bool
	stalls    *stalls
	// watch is nil unless the host guards its disk.
	watch *diskguard.Watch
	// output is the pipe to the console, and copied is closed once nothing reads it.
	output *os.File
	copied chan struct{}

	// held ends at [Machine.Release].
	held      context.Context
	release   context.CancelFunc
	destroyed bool
}

func (h *Host) newMachine(dir string, console Console) *Machine {
	m := &Machine{host: h, driver: h.Driver, dir: dir, console: console, stalls: newStalls()}
	m.held, m.release = context.WithCancel(context.Background())
	return m
}

// Failure returns a [warren.ErrBootFailed] for the machine. A hypervisor that
// can't write doesn't always say so, so this looks at the disk, which it must do
// before a clean-up frees any.
func (m *Machine) Failure(format string, args ...any) error {
	var disk unix.Statfs_t
	if unix.Statfs(m.dir, &disk) == nil && int64(disk.Bavail)*disk.Bsize < fullBelow {
		format = "on the node, %w: " + format
		args = append([]any{unix.ENOSPC}, args...)
	}
	return warren.Errorf(warren.ErrBootFailed, format, args...)
}

func (m *Machine) workDir() Dir { return Dir(filepath.Join(m.dir, WorkDir)) }

// LastWords is [Console.LastWords] of the machine's console.
func (m *Machine) LastWords() string { return m.console.LastWords() }

// PID is that of the hypervisor's process.
func (m *Machine) PID() int { return m.process.PID }

// Sockets returns those that the guest's traffic comes to. They close when the machine is let go.
func (m *Machine) Sockets() (network.Sockets, error) { return m.sockets, m.socketsErr }

// Done is closed when the machine has ended, for any reason.
func (m *Machine) Done() <-chan struct{} { return m.process.Done() }

// Ending says why the machine ended. Call it after [Machine.Done], and before [Machine.Destroy].
func (m *Machine) Ending() error {
	if m.record.Cgroup.OutOfMemory() {
		return warren.Errorf(warren.ErrBootFailed, "the host ended the machine for lack of memory")
	}
	// The last words may still be in the pipe.
	_ = m.output.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	<-m.copied
	words := m.console.LastWords()
	// That is EFAULT, with which KVM refuses a write to a read-only mapping.
	if m.record.Saved.RootOnPmem && strings.Contains(words, "VCPU error Error(14)") {
		words = ", probably because its guest wrote to a /dev/pmem device, which is read-only" + words
	}
	return m.Failure("%s %s%s", m.host.Name, m.process.Ending(), words)
}

// While returns a context that ends when the machine does, with [Machine.Ending] as its cause.
// It also ends if the machine is stalled, with [Machine.Stalled].
func (m *Machine) While(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	running := m.stalls.current()
	if running.Err() != nil {
		cancel(context.Cause(running))
	}
	go func() {
		select {
		case <-running.Done():
			cancel(context.Cause(running))
		case <-m.Done():
			cancel(m.Ending())
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// drive makes a request of the hypervisor. If that ends instead, it says why.
func (m *Machine) drive(ctx context.Context, request func(context.Context, Dir) error) error {
	m.driving.Add(1)
	defer m.driving.Add(-1)
	ctx, cancel := m.While(ctx)
	defer cancel()
	tooSlow := warren.Errorf(warren.ErrBootFailed, "%s didn't answer within %s", m.host.Name, driverWait)
	ctx, cancel = context.WithTimeoutCause(ctx, driverWait, tooSlow)
	defer cancel()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	err := request(ctx, m.workDir())
	if err == nil {
		return nil
	}
	// A dying process drops its connections a moment before it is seen to end.
	if cause := Sleep(ctx, 300*time.Millisecond); cause != nil {
		return cause
	}
	return m.Failure("%s: %w", m.host.Name, err)
}

// change is [Machine.drive] for a request that changes the state of a machine that is in use. Once that is
// sent, ctx no longer ends the wait: the hypervisor might act on it after a later request that undoes it.
func (m *Machine) change(ctx context.Context, request func(context.Context, Dir) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return m.drive(context.WithoutCancel(ctx), request)
}

// Pause stops the guest's processors.
func (m *Machine) Pause(ctx context.Context) error {
	m.answering.Store(false)
	m.paused.Store(true)
	return m.change(ctx, m.driver.Pause)
}

// Resume lets the guest run, whether or not it was paused.
func (m *Machine) Resume(ctx context.Context) error {
	m.paused.Store(false)
	return m.change(ctx, m.driver.Resume)
}

// Destroy ends the machine, and removes all that was made for it. The writable
// disk stays, under the name that the caller gave. It is safe to repeat.
func (m *Machine) Destroy(ctx context.Context) error {
	if m.destroyed {
		return nil
	}
	if err := m.kill(ctx); err != nil {
		return err
	}
	m.Release()
	if err := m.record.Cgroup.Remove(ctx, m.host.cgroups); err != nil {
		return fmt.Errorf("remove the machine's cgroup: %w", err)
	}
	if err := os.RemoveAll(m.dir); err != nil {
		return err
	}
	m.host.holdUID(m.record.UID, false)
	m.destroyed = true
	return nil
}

func (m *Machine) kill(ctx context.Context) error {
	if m.process == nil {
		return nil
	}
	select {
	case <-m.Done():
		return nil
	default:
		return m.process.Kill(ctx)
	}
}

// Release lets go of the machine and leaves it running.
func (m *Machine) Release() {
	m.release()
	m.host.exclude(m)
	if m.watch != nil {
		m.watch.Remove()
	}
	if m.process != nil {
		m.process.Release()
	}
	m.sockets.Close()
	if m.network != nil {
		_ = m.network.Close()
	}
	if m.output != nil {
		_ = m.output.Close()
		<-m.copied
	}
}
