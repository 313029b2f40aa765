package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// machinePrefix, with an epoch, names a machine's directory.
	machinePrefix = "machine-"
	// frozenMark is there while a machine may be paused or frozen, for adoption to
	// undo. Whatever loses it ends the machine too, so it isn't synced.
	frozenMark = "frozen"
	// spareMark is there until a sandbox has a record.
	spareMark = "spare"
	// strayMark is [box.stray], for a start that is cut short.
	strayMark = "stray"
	// savedDir is the capture of a paused sandbox.
	savedDir = "saved"
	// shutdownWait is how long a guest has to put its writes on disk.
	shutdownWait = 2 * time.Minute
	// destroyWait is how long a hypervisor has to end once it is killed.
	destroyWait = time.Minute
	// answerWait is how long a guest has to show that it is there.
	answerWait = 15 * time.Second
)

func (b *box) disk() string { return filepath.Join(b.dir, vmm.DiskFile) }

func (b *box) saved() string { return filepath.Join(b.dir, savedDir) }

func (b *box) marked(name string) bool {
	_, err := os.Stat(filepath.Join(b.dir, name))
	return err == nil
}

func (b *box) mark(name string) error { return os.WriteFile(filepath.Join(b.dir, name), nil, 0o600) }
func (b *box) unmark(name string)     { _ = os.Remove(filepath.Join(b.dir, name)) }

func (b *box) hold(m machine.Machine, epoch uint64) {
	b.locked(func() {
		b.machine, b.agent, b.epoch = m, client.New(m.Dial), epoch
		b.failure, b.lastUsed = nil, time.Now()
	})
	m.OnStall(b.nudge)
	b.connect()
}

// adopt takes over the machine that an earlier run of the node left, if it still runs.
func (b *box) adopt(ctx context.Context) error {
	entries, err := os.ReadDir(b.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	sb, err := b.m.cfg.Catalog.Sandbox(b.id)
	if err == nil {
		b.unmark(spareMark)
	}
	b.loadOrders()
	if err := b.doubt(ctx, sb); err != nil {
		return err
	}
	for _, entry := range entries {
		number, ok := strings.CutPrefix(entry.Name(), machinePrefix)
		if !ok {
			continue
		}
		m, err := b.m.cfg.Booter.Adopt(ctx, filepath.Join(b.dir, entry.Name()), consoleIn(b.dir))
		if err != nil {
			return err
		} else if m == nil {
			continue
		}
		epoch, _ := strconv.ParseUint(number, 10, 64)
		if sb.Status == warren.SandboxProvisioning && epoch == sb.Epoch && !sb.Pausing || b.isTrial(epoch) {
			// It was never handed to anyone, and may not have its own identity yet.
			if err := m.Destroy(ctx); err != nil {
				return err
			}
			continue
		}
		b.hold(m, epoch)
		// It may have been resumed, and never thawed.
		b.frozen = b.marked(frozenMark)
		b.unnamed = b.frozen
		b.m.cfg.Capacity.Hold(b.id, m.Shape())
		b.log.Info("adopted the sandbox's machine", "pid", m.PID())
	}
	if err := b.removeTrials(entries); err != nil {
		return err
	}
	if cfg := b.m.cfg; cfg.Rewound && b.m.owns(sb) && sb.Saved == "" && b.marked(savedDir) {
		aside := filepath.Join(cfg.AsideDir, b.id+"-paused")
		b.log.Warn("the restored catalog doesn't know that this sandbox was paused, so it keeps only its disk, and its memory was set aside", "dir", aside)
		return capture.Install(b.saved(), aside)
	} else if b.m.owns(sb) && sb.Saved == "" {
		// A pause was cut short before its commit, or a resume after it.
		return os.RemoveAll(b.saved())
	}
	return nil
}

// doubt notes what a catalog that may be older than the sandbox's files can't be trusted for.
func (b *box) doubt(ctx context.Context, sb catalog.Sandbox) (err error) {
	cfg := b.m.cfg
	if b.stray = !b.m.owns(sb) && (!cfg.Current || b.marked(strayMark)); b.stray {
		_ = b.mark(strayMark)
	} else if cfg.Rewound && b.marked(vmm.DiskFile) {
		_, err = cfg.Catalog.UpdateSandbox(ctx, b.id, func(sb *catalog.Sandbox) error {
			if sb.Copies, sb.Arriving = nil, false; sb.Saved != "" && !b.marked(savedDir) {
				setSaved(sb, "")
				sb.StatusMessage = "it ran again after the pause that the restored catalog knew of, so only its disk is kept"
			} else if sb.Status == warren.SandboxProvisioning && sb.Persistent {
				// It may have run since, so it boots from its disk and is not made afresh.
				sb.Replicas = 1
			}
			return nil
		})
	}
	return err
}

// shutDown lets the guest flush its disk, and then ends the machine.
func (b *box) shutDown(sb catalog.Sandbox) error {
	ctx, cancel := b.while(func(sb catalog.Sandbox) bool { return sb.Status != warren.SandboxDeleting })
	defer cancel()
	wait := shutdownWait
	if !sb.Persistent {
		wait = answerWait
	}
	bounded, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	err := b.agent.Shutdown(bounded)
	if ctx.Err() != nil {
		// A delete takes over from here, or the node's next run does.
		return nil
	}
	if err != nil && sb.Persistent {
		why := fmt.Sprintf("the guest didn't shut down, so its last writes may be lost: %v", err)
		b.note("%s", why)
		if err := b.commit(sb, func(sb *catalog.Sandbox) { sb.StatusMessage = why }); err != nil {
			b.log.Warn("record a forced stop", "error", err)
		}
	}
	b.note("stopped")
	return b.putAway(sb)
}

// bury clears away a machine that ended by itself.
func (b *box) bury(sb catalog.Sandbox) error {
	if b.epoch == sb.Epoch && !resting(sb.Status) {
		why := "its machine ended: " + b.machine.Ending().Error()
		if err := b.commit(sb, func(sb *catalog.Sandbox) { b.m.restAfterEnd(sb, warren.SandboxStopped, why) }); err != nil {
			return err
		}
		b.note("the machine ended by itself")
	}
	return b.putAway(sb)
}

// putAway ends the machine, and leaves the disk as a stopped sandbox has it.
func (b *box) putAway(sb catalog.Sandbox) error {
	if err := b.destroy(); err != nil {
		return err
	}
	if !sb.Persistent {
		return os.RemoveAll(b.disk())
	}
	// Its uid will go to another machine.
	return errors.Join(os.Chown(b.disk(), os.Geteuid(), os.Getegid()), durable.Sync(b.disk()))
}

func (b *box) destroy() error {
	if b.machine == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(b.m.ctx), destroyWait)
	defer cancel()
	b.disconnect()
	if err := b.machine.Destroy(ctx); err != nil {
		return err
	}
	b.locked(func() { b.machine, b.agent, b.unnamed, b.warming = nil, nil, false, false })
	b.frozen = false
	b.unmark(frozenMark)
	b.m.cfg.Capacity.Release(b.id)
	return nil
}

// note tells the operator's log, and the sandbox's owner by way of its console.
func (b *box) note(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	b.log.Info("sandbox: " + text)
	_, _ = fmt.Fprintf(consoleIn(b.home), "%s%s %s\n", vmm.NotePrefix, time.Now().UTC().Format(time.RFC3339), text)
}
