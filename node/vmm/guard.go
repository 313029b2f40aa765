package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/node/capacity"
	"github.com/warren-sandbox/warren/node/vmm/diskguard"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// Floor is the free space that machines must leave on their filesystem.
type Floor struct {
	// Dir is a directory there that belongs to this node alone.
	Dir   string
	Bytes int64
	// Machines is a pattern for the directories, under Dir, of the machines that outlive the node.
	Machines string
}

// GuardDisk holds to the floor the machines that the host starts or adopts from now on. After
// [Host.Close], or the end of this process, a sentinel does so. The program must call [ServeSentinel].
// The ledger judges what the host itself writes for a machine.
func (h *Host) GuardDisk(floor Floor, ledger *capacity.Ledger) error {
	relieveSentinels(floor.Dir)
	orders := sentinelOrders{Floor: floor, Traits: h.Traits}
	s, err := startSentinel(orders)
	if err != nil {
		return fmt.Errorf("start the process that guards the disk while the node is down: %w", err)
	}
	h.guard = diskguard.Start(floor.Dir, floor.Bytes)
	h.ledger = ledger
	h.workers.Go(func() { h.keepSentinel(s, orders) })
	return nil
}

// aboveFloor runs a write of that many bytes, unless or until it would pass the floor.
func (h *Host) aboveFloor(ctx context.Context, bytes int64, write func(context.Context) error) error {
	if h.ledger == nil {
		return write(ctx)
	}
	if err := h.ledger.DiskRoom(bytes); err != nil {
		return err
	}
	return h.ledger.AboveFloor(ctx, write)
}

// guarded describes a machine to a guard.
func guarded(traits Traits, process *jail.Process, dir string) diskguard.Machine {
	return diskguard.Machine{
		Process: process, Files: disksIn(filepath.Join(dir, WorkDir)),
		WaitsForRoom: traits.WaitsForRoom, Untrusted: traits.Isolates,
	}
}

// guardWrites puts the machine under the host's guard, if there is one.
func (m *Machine) guardWrites(template bool) {
	h := m.host
	if h.guard == nil {
		return
	}
	described := guarded(h.Traits, m.process, m.dir)
	described.Changed = m.stalls.setHeld
	if template {
		described.Files = append(described.Files, filepath.Join(string(m.workDir()), MemoryFile))
	}
	m.watch = h.guard.Add(described)
	// A template is the node's own writing, and may go down to the floor like the rest of that.
	m.watch.Favour(template)
}

// limitFiles keeps the hypervisor from making any file much larger than its disks.
func (m *Machine) limitFiles() error {
	// A hypervisor tries out hole punching just past its disk's end.
	const slack = 1 << 20
	largest := int64(maxStateBytes)
	for _, disk := range m.disks() {
		largest = max(largest, disk.Size())
	}
	err := m.process.LimitFiles(largest + slack)
	// It takes CAP_SYS_RESOURCE, which a container may lack. The guard holds without it.
	if errors.Is(err, unix.EPERM) {
		return nil
	}
	return err
}

// lockWorkDir leaves the hypervisor no directory in which it can make a file. It has made its sockets by now.
func (m *Machine) lockWorkDir() error {
	work := string(m.workDir())
	if err := lockDir(work); err != nil {
		return err
	}
	return lockDir(filepath.Join(work, StateDir))
}

func lockDir(path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	// The owner goes first, or the old one could change the mode back.
	if err := dir.Chown(0, 0); err != nil {
		return err
	}
	return dir.Chmod(0o755)
}
