package reconcile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/node/vmm"
)

// A sandbox's directory holds its disk, those of its volumes, its console, its orders, and these.
const (
	// machinePrefix, with an epoch, names a machine's directory.
	machinePrefix = "machine-"
	// savedDir is the capture of a paused sandbox.
	savedDir = "saved"
	// frozenMark is there while a machine may be paused or frozen, for adoption to
	// undo. Whatever loses it ends the machine too, so it isn't synced.
	frozenMark = "frozen"
	// cleanMark says that its guest shut down with nothing in the journals of its volumes.
	cleanMark = "volumes-clean"
	// pendingMark is there until a [PendingVM] has a record.
	pendingMark = "spare"
	// orphanMark keeps [worker.orphaned] through a start of the node that is cut short.
	orphanMark = "stray"
)

func (w *worker) path(name string) string { return filepath.Join(w.dir, name) }

func (w *worker) disk() string { return w.path(vmm.DiskFile) }

func (w *worker) saved() string { return w.path(savedDir) }

func (w *worker) has(name string) bool {
	_, err := os.Stat(w.path(name))
	return err == nil
}

// lacksDisk is false if the disk merely can't be looked at, so that nothing replaces it.
func (w *worker) lacksDisk() bool {
	_, err := os.Stat(w.disk())
	return errors.Is(err, fs.ErrNotExist)
}

func (w *worker) mark(name string) error { return os.WriteFile(w.path(name), nil, 0o600) }

func (w *worker) unmark(name string) { _ = os.Remove(w.path(name)) }

func consoleIn(dir string) vmm.Console { return vmm.Console(filepath.Join(dir, "console.log")) }

// Console returns what a sandbox's machines have printed from offset on, and the next offset.
func (r *Reconciler) Console(id string, offset int64) ([]byte, int64, error) {
	return consoleIn(filepath.Join(r.cfg.Dir, id)).Read(offset)
}

// note tells the operator's log, and the sandbox's user by way of its console.
func (w *worker) note(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	w.log.Info("sandbox: " + text)
	_, _ = fmt.Fprintf(consoleIn(w.home), "%s%s %s\n", vmm.NotePrefix, time.Now().UTC().Format(time.RFC3339), text)
}
