// Package agent is a guest's first process. It builds the machine that an image
// expects, and then serves the host's calls.
//
// It is implementation, and no part of Warren's Go API.
package agent

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"sync"

	"github.com/warren-sandbox/warren/guest/agent/internal/command"
	"github.com/warren-sandbox/warren/guest/agent/internal/docker"
	"github.com/warren-sandbox/warren/guest/agent/internal/mounts"
	"github.com/warren-sandbox/warren/guest/agent/internal/startup"
	"github.com/warren-sandbox/warren/guest/agent/internal/system"
	"github.com/warren-sandbox/warren/guest/agent/internal/workload"
	"github.com/warren-sandbox/warren/guest/agent/internal/wrapper"
	"github.com/warren-sandbox/warren/guest/wire"
)

// Run boots the guest and serves the host. It returns only if it can't.
func Run() error {
	// The kernel shields PID 1 only from signals that have no handler, and Go
	// installs one for each. Ignoring them would be inherited by commands.
	signal.Notify(make(chan os.Signal, 1))
	// Setting this stops the runtime from checking it every second.
	runtime.GOMAXPROCS(runtime.NumCPU())

	sys, err := system.Start()
	if err != nil {
		return err
	}
	calmMonitor()
	// A host that connects reads the time for the guest, so only a blank guest listens before it is ready.
	listener := sync.OnceValues(func() (func() io.ReadWriteCloser, error) { return listen(sys.Vsock) })
	var waiting *call
	if sys.Root == wire.RootLater {
		accept, err := listener()
		if err != nil {
			return fmt.Errorf("listen for the host: %w", err)
		}
		waiting = awaitMountRoot(accept)
	}
	s, err := newServer(sys)
	if err != nil {
		return err
	}
	accept, err := listener()
	if err != nil {
		return fmt.Errorf("listen for the host: %w", err)
	}
	if waiting != nil {
		go waiting.finish()
	}
	deferCollections()
	for serial := uint64(1); ; serial++ {
		conn := accept()
		go s.serve(serial, conn)
	}
}

// newServer moves to the image's root, and readies all that the host's calls need.
func newServer(sys *system.System) (*server, error) {
	if err := sys.EnterRoot(); err != nil {
		return nil, err
	}
	memory, err := system.AvailableMemory()
	if err != nil {
		return nil, err
	}
	outputBytes := min(memory/16, 128<<20)
	load, err := workload.New(system.CgroupDir, memory-outputBytes-min(memory/8, maxOwnMemory))
	if err != nil {
		return nil, fmt.Errorf("set the workload's limits: %w", err)
	}
	uploaded := system.ReportFreePages(load.Peak(), load.AwaitUse())
	s := &server{commands: command.NewTable(load, outputBytes), machine: &machine{sys: sys, load: load}, uploaded: uploaded}
	s.machine.mounts = mounts.New(load, s.machine.trust.Environment)
	s.startup = startup.New(s.commands, s.machine.trust.Environment, os.Stdout)
	if err := docker.Offer(load, s.machine.trust.Environment); err != nil {
		fmt.Println("the guest starts without Docker:", err)
	}
	return s, nil
}

// maxOwnMemory bounds what is kept from the workload for the agent and the
// kernel, besides the room for commands' output.
const maxOwnMemory = 32 << 20

// Wrapper returns what the agent's program does when it is run under that name, or nil for its own.
func Wrapper(name string) func(args []string) (exitCode int, err error) { return wrapper.Named(name) }

// PowerOff ends the guest.
func PowerOff() { system.PowerOff() }
