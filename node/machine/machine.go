// Package machine says what the rest of a node needs from virtual machines. Package vmm has
// the real ones, which [Open] gives access to, and package machinetest has fakes.
//
// It is implementation, and no part of Warren's Go API.
package machine

import (
	"context"
	"net"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// Host starts and adopts one node's machines.
type Host interface {
	// Start returns a machine that runs, although its guest may not answer yet. On error nothing is left of it.
	Start(context.Context, vmm.Spec) (Machine, error)
	// Adopt takes over the machine that an earlier run of the node left in dir. If none
	// runs there, it removes what is left and returns nil with no error.
	Adopt(ctx context.Context, dir string, console vmm.Console) (Machine, error)
	// Plan returns what the hypervisor would be asked to make for a spec.
	Plan(vmm.Spec) (vmm.Plan, error)

	// Hypervisor describes the build that starts new machines.
	Hypervisor() vmm.Traits
	// OlderHypervisors describes the builds that are kept only to resume the memory that they saved.
	OlderHypervisors() []vmm.Traits
	// CanResume returns why none of those can resume a saved machine, or nil if one can.
	CanResume(vmm.Saved) error
	// ShareMemory gives a memory file the mode with which clones can map it.
	ShareMemory(path string) error

	// GuardDisk keeps the machines that are started or adopted from now on from filling the disk.
	GuardDisk(vmm.Floor, *capacity.Ledger) error
	// Close leaves the machines running.
	Close()
}

// Machine is a virtual machine that has been started. It outlives the node's process.
// The methods of [vmm.Machine] have the details of each contract.
type Machine interface {
	// Dial connects to the guest's agent. It keeps trying until its context or the machine ends.
	Dial(context.Context) (net.Conn, error)
	// Sockets returns those that the guest's traffic comes to.
	Sockets() (network.Sockets, error)
	// CheckTap returns once a packet has gone to the guest's kernel, and its answer has come back.
	CheckTap(context.Context) error

	// Pause stops the guest's processors, and Resume lets them run. Both are safe to repeat.
	Pause(context.Context) error
	Resume(context.Context) error
	// CapCPU holds the machine to a share of processor time, if that is below its vCPUs.
	CapCPU(millicores int) error
	// Destroy ends the machine and removes its directory. Its writable disk stays. It is safe to repeat.
	Destroy(context.Context) error
	// Release closes the node's connections to the machine, and leaves it running.
	Release()

	// Mature waits until the machine is old enough to be saved.
	Mature(context.Context) error
	// DirtyPages lists those that the guest has written so far.
	DirtyPages() (cowfs.Diff, error)
	// BeginSaving gets ready to save the machine's memory in dir. The caller closes the result.
	BeginSaving(dir string) (Saving, error)
	// SaveTemplate ends a machine that came from a [vmm.TemplateBoot], and leaves its memory and state in dir.
	SaveTemplate(ctx context.Context, dir string) error

	// Done is closed when the machine has ended, for any reason. Ending then says why.
	Done() <-chan struct{}
	Ending() error
	// While returns a context that ends when the machine ends or stalls.
	While(context.Context) (context.Context, context.CancelFunc)
	// Failure returns a [warren.ErrBootFailed] for the machine.
	Failure(format string, args ...any) error
	// LastWords returns a clause that quotes the end of its console, if that explains a failure.
	LastWords() string

	// Stalled returns why the machine can't run for now, or nil if it can.
	Stalled() error
	// OnStall sets what is called when that has changed. It must not block.
	OnStall(changed func())
	// SetFinishing says whether the machine is about to be shut down or saved.
	SetFinishing(bool)

	// PID is that of the hypervisor's process.
	PID() int
	// PackedRoot is the path of its root disk if that is packed, and otherwise empty.
	PackedRoot() string
	// Flaw describes a known flaw in one of its devices. It is empty if there is none.
	Flaw() string
	Shape() warren.Shape
	// Saved describes the machine as it would be saved, less its diff.
	Saved() vmm.Saved
	// Usage says what the machine takes of the host, and Counters what work it has done.
	Usage() (jail.Usage, error)
	Counters() (vmm.Counters, error)
}

// Saving is the saving of a machine's memory, in steps, so that the machine is paused only for Copy.
type Saving interface {
	// DirtyBlocks returns those that the guest has mostly written, and Discard frees some that it holds out of use.
	DirtyBlocks() wire.Blocks
	Discard(context.Context, wire.Blocks) error
	// Copy takes the paused machine's devices and dirty pages, if room allows that many bytes.
	Copy(ctx context.Context, room func(bytes int64) error) error
	// Share is Copy for clones that are to run beside the machine. room also hears of any file that is to be cloned.
	Share(ctx context.Context, room func(bytes int64, cloned ...string) error) error
	// Finish completes the directory. The machine may be running again.
	Finish(context.Context) error
	// Result describes what Copy took, and says how long it looked for dirty pages.
	Result() (saved vmm.Saved, scan time.Duration)
	// DirtyBytes counts the pages that it took.
	DirtyBytes() int64
	// Close frees what the saving holds.
	Close()
}
