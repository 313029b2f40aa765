package capture

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// freezeWait is how long a guest has to stop its processes and put its writes on disk.
	freezeWait = 2 * time.Minute
	// trimAboveBytes is the dirty memory from which it pays to ask a guest what it has freed.
	trimAboveBytes = 64 << 20
)

// Kind says what is taken of a machine.
type Kind int

const (
	// DiskOnly takes the writable disk, with every completed write.
	DiskOnly Kind = iota
	// WithMemory takes the memory of the same moment too.
	WithMemory
	// Fork is WithMemory for clones that are to run beside the machine, which then shares its pages with them.
	// Its guest first drops the files' pages that it has used only once, since the clones' disks have those.
	Fork
	// Final is WithMemory for a machine that is to end. It stays paused, and the
	// capture takes the disk itself. If it runs again, remove the capture first.
	Final
)

// newStaged stages a capture on a root disk. On error nothing is left.
func (s *Store) newStaged(ctx context.Context, root string, fill func(*Capture) error) (*Capture, error) {
	if err := s.ledger.DiskRoom(0); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(s.stage, "capture-")
	if err != nil {
		return nil, err
	}
	c := &Capture{Dir: dir}
	err = cowfs.Link(ctx, root, c.Root())
	if err == nil {
		err = s.KeepContents(c.Root())
	}
	if err == nil {
		err = fill(c)
	}
	if err != nil {
		// While the files are there, it can still be seen that they filled the disk.
		err = s.ledger.Explain(err)
		c.Remove()
		return nil, err
	}
	return c, nil
}

// FromDisk captures a disk that no machine is running on.
func (s *Store) FromDisk(ctx context.Context, root, disk string) (*Capture, error) {
	return s.newStaged(ctx, root, func(c *Capture) error { return s.Clone(ctx, disk, c.Disk()) })
}

// FromCapture stages a copy of a finalized capture that holds memory.
func (s *Store) FromCapture(ctx context.Context, from *Capture) (*Capture, error) {
	return s.newStaged(ctx, from.Root(), func(c *Capture) error {
		c.Memory = new(*from.Memory)
		if err := s.Clone(ctx, from.Disk(), c.Disk()); err != nil {
			return err
		}
		if err := os.Mkdir(c.in(vmm.StateDir), 0o755); err != nil {
			return err
		}
		for name := range from.files {
			if ofDisk(name) {
				continue
			}
			if err := cowfs.Link(ctx, from.in(name), c.in(name)); err != nil {
				return err
			}
		}
		return nil
	})
}

// FromMachine captures a machine that runs on the given disks. Whatever the outcome,
// it may leave the machine paused and its guest frozen, for the caller to undo.
func (s *Store) FromMachine(ctx context.Context, m machine.Machine, root, disk string, kind Kind) (*Capture, error) {
	return s.newStaged(ctx, root, func(c *Capture) (err error) {
		var saving machine.Saving
		if kind != DiskOnly {
			if err := m.Mature(ctx); err != nil {
				return err
			}
			if saving, err = m.BeginSaving(c.Dir); err != nil {
				return err
			}
			defer saving.Close()
		}
		tooSlow := fmt.Errorf("it didn't answer within %s; see its console with `warren logs`", freezeWait)
		brief, cancel := context.WithTimeoutCause(ctx, freezeWait, tooSlow)
		defer cancel()
		agent := client.New(m.Dial)
		freeze := agent.Freeze
		if kind == DiskOnly {
			freeze = agent.FreezeForDisk
		}
		// Clones inherit this timer, and must have been given up on before it thaws them.
		if err := freeze(brief, 2*s.booter.Timeout+30*time.Second); err != nil {
			return warren.Errorf(warren.ErrConflict, "the guest didn't get ready to be captured: %v", err)
		}
		if saving != nil {
			s.trim(brief, m, saving, kind)
		}
		if err := s.booter.Faults.Check("frozen"); err != nil {
			return err
		}
		began := time.Now()
		if err := s.whilePaused(ctx, m, saving, disk, c.Disk(), kind); err != nil {
			return err
		}
		facts := []any{"machine", filepath.Base(filepath.Dir(disk)), "paused", time.Since(began)}
		if saving != nil {
			saved, scan := saving.Result()
			c.Memory = &Memory{Saved: saved, CPUFeatures: s.neededFeatures()}
			facts = append(facts, "scan", scan, "dirty_bytes", saving.DirtyBytes())
			err = saving.Finish(ctx)
		}
		s.booter.Log.Info("captured", facts...)
		return err
	})
}

// trim takes back the memory that a frozen guest has written and then freed, so that it isn't saved. It is best effort.
func (s *Store) trim(ctx context.Context, m machine.Machine, saving machine.Saving, kind Kind) {
	request := wire.HoldFree{MemBytes: m.Shape().MemBytes, Wanted: saving.DirtyBlocks(), DropCache: kind == Fork}
	if request.Wanted.Len()*wire.BlockBytes <= trimAboveBytes {
		return
	}
	err := client.New(m.Dial).HoldFree(ctx, request, func(held wire.Blocks) error { return saving.Discard(ctx, held) })
	if err != nil {
		s.booter.Log.Info("the capture includes the guest's free memory", "error", err)
	}
}

// copyMemory takes the memory of a paused machine, unless that would fill the disk.
func (s *Store) copyMemory(ctx context.Context, saving machine.Saving, kind Kind) error {
	room := func(bytes int64, cloned ...string) error {
		for _, path := range cloned {
			bytes += s.CloneBytes(path)
		}
		if err := s.ledger.DiskRoom(bytes); err != nil {
			return err
		}
		return s.booter.Faults.Check("copy")
	}
	return s.ledger.AboveFloor(ctx, func(ctx context.Context) error {
		if kind == Fork {
			return saving.Share(ctx, room)
		}
		return saving.Copy(ctx, func(bytes int64) error { return room(bytes) })
	})
}

func (s *Store) whilePaused(ctx context.Context, m machine.Machine, saving machine.Saving, disk, to string, kind Kind) error {
	if err := m.Pause(ctx); err != nil {
		return err
	}
	if err := s.booter.Faults.Check("paused"); err != nil {
		return err
	}
	if saving != nil {
		if err := s.copyMemory(ctx, saving, kind); err != nil {
			return err
		}
		if err := s.takeVolumes(ctx, m.Saved().Volumes, filepath.Dir(disk), filepath.Dir(to), kind); err != nil {
			return fmt.Errorf("clone a volume: %w", err)
		}
	}
	if kind == Final {
		return os.Link(disk, to)
	}
	if err := s.Clone(ctx, disk, to); err != nil {
		return fmt.Errorf("clone the disk: %w", err)
	}
	return m.Resume(ctx)
}

// takeVolumes gives a capture the disks of a paused machine's volumes. One that will never be written again needs no clone.
func (s *Store) takeVolumes(ctx context.Context, volumes []vmm.Volume, from, to string, kind Kind) error {
	for i, v := range volumes {
		take := s.Clone
		if v.ReadOnly || kind == Final {
			take = cowfs.Link
		}
		if err := take(ctx, filepath.Join(from, vmm.VolumeFile(i)), filepath.Join(to, vmm.VolumeFile(i))); err != nil {
			return err
		}
	}
	return nil
}

// OverDisk is [Store.FromDisk] with the disk itself. Nothing may write to that while the capture is wanted.
func (s *Store) OverDisk(ctx context.Context, root, disk string) (*Capture, error) {
	return s.newStaged(ctx, root, func(c *Capture) error { return os.Link(disk, c.Disk()) })
}
