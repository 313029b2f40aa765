// Package machinetest has fake machines, for testing whole nodes with no root and no hypervisor.
//
// A fake machine keeps its disk and its saved memory in small real files, so captures, digests,
// templates and replication work on it unchanged. Its guest is an agent in this process, which
// speaks the real protocol. Its commands do nothing, and it has no network. Its file calls stand
// for its workload, and so wait while it is frozen. Where a file is kept depends on its path:
// see [MemoryDir] and [UnsyncedDir].
//
// It is implementation, and no part of Warren's Go API.
package machinetest

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
)

// Hooks let a test watch machines and make them fail. Any may be nil.
type Hooks struct {
	// Fault is called before each request to a machine or its guest, with a name such as "machine.Pause"
	// or "guest.Freeze". It may block. Its error fails the request. vm is nil before a start.
	Fault func(point string, vm *VM) error
	// Answered is called when a guest has read or written a file.
	Answered func(*VM)
	// Resumed is called when a clone is told that it is the one continuation of the saved memory with that id.
	Resumed func(vm *VM, memoryID int64)
	// Misused is called with what a node has done that would corrupt a real machine.
	Misused func(error)
}

// Computer is a fake physical host. Its machines run on when the node's process ends.
type Computer struct {
	hooks Hooks

	mu sync.Mutex
	// running has the machines by their serial numbers.
	running map[int64]*VM
}

// serials numbers machines, saved memories and disk writes, across all computers.
var serials atomic.Int64

// NewComputer returns a computer that runs no machines.
func NewComputer(hooks Hooks) *Computer {
	if hooks.Fault == nil {
		hooks.Fault = func(string, *VM) error { return nil }
	}
	if hooks.Answered == nil {
		hooks.Answered = func(*VM) {}
	}
	if hooks.Resumed == nil {
		hooks.Resumed = func(*VM, int64) {}
	}
	if hooks.Misused == nil {
		hooks.Misused = func(error) {}
	}
	return &Computer{hooks: hooks, running: map[int64]*VM{}}
}

// Running lists the machines that have not ended, the oldest first.
func (c *Computer) Running() []*VM {
	c.mu.Lock()
	defer c.mu.Unlock()
	var all []*VM
	for _, serial := range slices.Sorted(maps.Keys(c.running)) {
		all = append(all, c.running[serial])
	}
	return all
}

// Relocate has the machines under one directory go on with their files in a copy of it.
func (c *Computer) Relocate(from, to string) {
	for _, vm := range c.Running() {
		vm.update(func() {
			if rest, ok := strings.CutPrefix(vm.dir, from+"/"); ok {
				vm.dir = to + "/" + rest
			}
		})
	}
}

// Process is one run of a node on a computer.
type Process struct {
	computer *Computer
	// alive ends at [Process.Kill].
	alive context.Context
	kill  context.CancelFunc
}

// NewProcess returns the way in for a node that is about to start.
func (c *Computer) NewProcess() *Process {
	alive, kill := context.WithCancel(context.Background())
	return &Process{computer: c, alive: alive, kill: kill}
}

// OpenHost takes the place of [machine.Open].
func (p *Process) OpenHost(cfg vmm.Config) (machine.Host, error) {
	return &host{process: p, cfg: cfg}, nil
}

// Kill closes the process's connections to guests. Nothing that it asks for afterwards reaches a machine.
func (p *Process) Kill() { p.kill() }

// traits are those of the fake hypervisor.
var traits = vmm.Traits{Name: "fake", Version: "1.0", Vsock: true}

// Driver returns the fake hypervisor's driver, for a node's settings. It can only describe itself.
func Driver() vmm.Driver { return driver{} }

type driver struct{ vmm.Driver }

func (driver) Traits() vmm.Traits { return traits }
