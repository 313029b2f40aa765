package machinetest

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/vmm"
)

var errEnded = errors.New("its machine has ended")

// VM is a fake machine as its computer sees it, whether or not a node has adopted it.
type VM struct {
	// Serial is higher for a machine that was started later, on whichever computer.
	Serial int64

	computer *Computer
	saved    vmm.Saved
	// alive ends with the machine.
	alive context.Context
	end   context.CancelFunc

	mu sync.Mutex
	// changed is broadcast at each change to the fields below.
	changed *sync.Cond
	dir     string
	memory  memory
	paused  bool
	// shutDown says that the guest has flushed its disk for the last time.
	shutDown bool
	// unstarted says that it is a clone which has never been thawed.
	unstarted bool
	// calls counts connections. hungUpAt and thawedAt are the numbers of the last that ended all others, and that thawed.
	calls, hungUpAt, thawedAt int
	// thawTimer thaws a guest that the node has left frozen.
	thawTimer *time.Timer
	// unstalled ends while the machine is stalled, with that as its cause.
	unstalled context.Context
	stall     context.CancelCauseFunc
	onStall   func()
}

func (c *Computer) newVM(spec vmm.Spec) *VM {
	vm := &VM{
		Serial: serials.Add(1), computer: c, dir: spec.Dir, onStall: func() {},
		saved:  vmm.Saved{Shape: spec.Shape, VMM: traits.Name, VMMVersion: traits.Version, Volumes: spec.Volumes},
		memory: memory{Files: map[string]string{}, Dirty: map[string]string{}},
	}
	vm.changed = sync.NewCond(&vm.mu)
	vm.alive, vm.end = context.WithCancel(context.Background())
	vm.unstalled, vm.stall = context.WithCancelCause(context.Background())
	return vm
}

// update makes a change under the lock.
func (vm *VM) update(change func()) {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	change()
	vm.changed.Broadcast()
}

// await waits until ready, and fails if ctx or the machine ends first. The caller has the lock.
func (vm *VM) await(ctx context.Context, ready func() bool) error {
	stop := context.AfterFunc(ctx, func() { vm.update(func() {}) })
	defer stop()
	for {
		switch {
		case vm.alive.Err() != nil:
			return errEnded
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case ready():
			return nil
		}
		vm.changed.Wait()
	}
}

// executing reports whether the guest's processors run. The caller has the lock.
func (vm *VM) executing() bool { return !vm.paused && vm.unstalled.Err() == nil }

// thawed reports whether the guest lets its workload run. The caller has the lock.
func (vm *VM) thawed() bool { return !vm.memory.Frozen && !vm.shutDown }

// diskPath needs the lock.
func (vm *VM) diskPath() string { return filepath.Join(vm.dir, workDir, vmm.DiskFile) }

// resetThawTimer starts the guest's wait for a thaw afresh, if it is frozen and runs. The caller has the lock.
func (vm *VM) resetThawTimer() {
	if vm.thawTimer != nil {
		vm.thawTimer.Stop()
	}
	if vm.memory.Frozen && vm.memory.ThawAfter > 0 && !vm.paused && vm.alive.Err() == nil {
		vm.thawTimer = time.AfterFunc(vm.memory.ThawAfter, func() { vm.update(vm.thaw) })
	}
}

// thaw needs the lock.
func (vm *VM) thaw() {
	vm.memory.Frozen = false
	vm.unstarted = false
	vm.resetThawTimer()
}

// MachineID is the one that the guest was last given, which is its sandbox's id.
func (vm *VM) MachineID() string {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	return vm.memory.MachineID
}

// Working reports whether the guest's workload runs: it is not frozen, paused, stalled or shut down.
func (vm *VM) Working() bool {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	return vm.alive.Err() == nil && vm.executing() && vm.thawed()
}

// OnDisk returns what a file would hold if the machine were killed now, and booted again.
func (vm *VM) OnDisk(path string) string {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	d, _ := readDisk(vm.diskPath())
	return d.Files[path]
}

// Kill ends the machine at once. Its memory, and the writes that it had not synced, are lost.
func (vm *VM) Kill() {
	vm.update(func() {
		vm.end()
		vm.resetThawTimer()
	})
	vm.computer.mu.Lock()
	defer vm.computer.mu.Unlock()
	delete(vm.computer.running, vm.Serial)
}

// Stall stops the hypervisor as a signal would, until [VM.Continue].
func (vm *VM) Stall() {
	vm.update(func() {
		vm.stall(&wire.Stall{Class: warren.ErrUnavailable, Reason: "its hypervisor is frozen: a signal has stopped it"})
		vm.onStall()
	})
}

// Continue ends a stall, if there is one.
func (vm *VM) Continue() {
	vm.update(func() {
		if vm.unstalled.Err() != nil {
			vm.unstalled, vm.stall = context.WithCancelCause(context.Background())
			vm.onStall()
		}
	})
}

// untilStalled returns a context that ends when the machine stalls, which it may have already.
func (vm *VM) untilStalled() context.Context {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	return vm.unstalled
}
