package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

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
	// After a failure, this name would keep the file when its clones have gone.
	defer os.Remove(m.workPath(nextMemoryFile))
	if err := relink(ctx, file, m.workPath(nextMemoryFile)); err != nil {
		return err
	}
	return m.borrow(ctx, func(t *jail.Thread) error {
		if err := l.mapFile(t, nextMemoryFile); err != nil {
			return err
		}
		if err := m.finishMove(ctx); err != nil {
			return err
		}
		return l.mapFresh(t, fresh)
	})
}

// finishMove makes the next memory file the machine's own, once it maps no other. Until the last step, its layout is half moved.
func (m *Machine) finishMove(ctx context.Context) error {
	next := m.workPath(nextMemoryFile)
	defer os.Remove(m.originPath(nextMemoryFile))
	if err := relink(ctx, next, m.originPath(nextMemoryFile)); err != nil {
		return err
	}
	if err := os.Rename(m.originPath(nextMemoryFile), m.originPath(MemoryFile)); err != nil {
		return err
	}
	return os.Rename(next, m.workPath(MemoryFile))
}

// finishEarlierMove is for a machine whose node may have been killed during a move.
func (m *Machine) finishEarlierMove() error {
	l, err := m.readLayout()
	if err != nil || !l.halfMoved {
		return err
	}
	mapsAnother := slices.ContainsFunc(l.process, func(m mapping) bool {
		return mapsMemory.MatchString(m.path) && (m.deleted || !strings.HasSuffix(m.path, nextMemoryFile))
	})
	if mapsAnother {
		return nil
	}
	return m.finishMove(context.Background())
}

func relink(ctx context.Context, file, path string) error {
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	return cowfs.Link(ctx, file, path)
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
