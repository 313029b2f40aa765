package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// rebase moves a paused machine onto a file that holds exactly its memory, and so frees all its own pages.
// Whatever the outcome, and even if the node is killed meanwhile, the guest's memory reads as it did.
func (m *Machine) rebase(ctx context.Context, l layout, file string) error {
	fresh, err := l.freshRanges(file, nil)
	if err != nil {
		return err
	}
	for _, path := range []string{m.workPath(nextMemoryFile), m.originPath(nextMemoryFile)} {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
		if err := cowfs.Link(ctx, file, path); err != nil {
			return err
		}
	}
	return m.borrow(ctx, func(t *jail.Thread) error {
		if err := l.mapFile(t, nextMemoryFile); err != nil {
			return err
		}
		// Until the second of these, the layout is half moved.
		if err := os.Rename(m.originPath(nextMemoryFile), m.originPath(MemoryFile)); err != nil {
			return err
		}
		if err := os.Rename(m.workPath(nextMemoryFile), m.workPath(MemoryFile)); err != nil {
			return err
		}
		return l.mapFresh(t, fresh)
	})
}

// borrow is for a machine that is in use, and has just answered a request. Only a hypervisor that hangs meanwhile is killed.
func (m *Machine) borrow(ctx context.Context, use func(*jail.Thread) error) error {
	m.driving.Add(1)
	defer m.driving.Add(-1)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*driverWait)
	defer cancel()
	return m.process.Borrow(ctx, jail.Loan{Thread: m.driver.Traits().MappingThread, Survives: true}, use)
}

// mapFile maps a file of the working directory over all of the guest's memory.
func (l layout) mapFile(t *jail.Thread, name string) (err error) {
	path, err := t.Push([]byte(name + "\x00"))
	if err != nil {
		return err
	}
	here := int64(unix.AT_FDCWD)
	fd, err := t.Call(unix.SYS_OPENAT, uint64(here), path, unix.O_RDONLY|unix.O_CLOEXEC)
	if err != nil {
		return fmt.Errorf("open the new memory file: %w", err)
	}
	for _, r := range l.regions {
		if err = mapOver(t, r, 0, fd); err != nil {
			break
		}
	}
	_, closeErr := t.Call(unix.SYS_CLOSE, fd)
	return errors.Join(err, closeErr)
}
