package trial

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/bytesize"
	host "github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/ownfs"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	// workspaceName is always the same, so that a run finds what a killed one left.
	workspaceName = "doctor-trial"
	lockName      = "lock"
	// lockWait leaves the node of a killed run time to end.
	lockWait = 5 * time.Second
	// minFreeDisk covers a copy of the default image and the saved memory, and leaves the real node its own floor.
	minFreeDisk = 3 << 30
)

// workspace is the trial's directory. It is inside the real node's, which may be the top of its filesystem.
type workspace struct {
	dir  string
	lock *os.File
	// made has the directories above it that didn't exist, innermost first.
	made         []string
	hadLeftovers bool
}

// openWorkspace returns an empty one, which no other run is using.
func openWorkspace(ctx context.Context, dataDir string) (*workspace, error) {
	if dataDir == "" {
		return nil, errors.New("--data-dir is empty; give it the node's directory")
	}
	dataDir, err := filepath.Abs(dataDir)
	if err != nil {
		return nil, err
	}
	w := &workspace{dir: filepath.Join(dataDir, workspaceName)}
	for dir := dataDir; isMissing(dir); dir = filepath.Dir(dir) {
		w.made = append(w.made, dir)
	}
	if err := w.acquire(ctx); err != nil {
		return nil, err
	}
	w.hadLeftovers = !isMissing(w.nodeDir())
	if err := w.empty(ctx); err != nil {
		_ = w.lock.Close()
		return nil, fmt.Errorf("clear away what an earlier run left in %s: %w", w.dir, err)
	}
	if err := checkRoom(dataDir); err != nil {
		return nil, errors.Join(err, w.remove(ctx))
	}
	if err := w.makeNodeDir(ctx); err != nil {
		return nil, errors.Join(err, w.remove(ctx))
	}
	return w, nil
}

// makeNodeDir also mounts any filesystem that the node would make. The node has mounts of its own, in which that would be out of sight.
func (w *workspace) makeNodeDir(ctx context.Context) error {
	if err := os.Mkdir(w.nodeDir(), 0o700); err != nil {
		return err
	}
	// The node tries again, and its log says why it can't.
	quiet := slog.New(slog.DiscardHandler)
	_, err := ownfs.Open(ctx, ownfs.Config{DataDir: w.nodeDir(), Mode: ownfs.Auto, Names: host.FileDirs(), Log: quiet})
	return err
}

// nodeDir is the throw-away node's data directory.
func (w *workspace) nodeDir() string { return filepath.Join(w.dir, "data") }

func (w *workspace) acquire(ctx context.Context) error {
	deadline := time.Now().Add(lockWait)
	for {
		locked, err := w.tryLock()
		if locked || err != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("another `warren doctor --full` is using %s; wait for it to end", w.dir)
		}
		if err := vmm.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

func (w *workspace) tryLock() (locked bool, _ error) {
	if err := os.MkdirAll(w.dir, 0o700); err != nil {
		return false, fmt.Errorf("--data-dir: %w", err)
	}
	info, err := os.Lstat(w.dir)
	if err != nil {
		return false, err
	}
	// The records in it say which processes to kill, so nobody else may have written them.
	if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || info.Mode().Perm()&0o077 != 0 {
		return false, fmt.Errorf("%s is in the way, and is not a private directory that doctor made; move it", w.dir)
	}
	lock, err := os.OpenFile(filepath.Join(w.dir, lockName), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return false, err
	}
	err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil && isLinked(lock) {
		w.lock = lock
		return true, nil
	}
	_ = lock.Close()
	// Another run holds it, or has just ended and removed it.
	if err == nil || errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return false, fmt.Errorf("lock %s: %w", w.dir, err)
}

// empty ends the machines in it, and removes all but the lock. No node may be running there.
func (w *workspace) empty(ctx context.Context) error {
	if err := vmm.EndMachines(ctx, w.nodeDir()); err != nil {
		return err
	}
	if err := ownfs.Unmount(w.nodeDir()); err != nil {
		return err
	}
	entries, err := os.ReadDir(w.dir)
	for _, entry := range entries {
		if entry.Name() != lockName {
			err = errors.Join(err, os.RemoveAll(filepath.Join(w.dir, entry.Name())))
		}
	}
	return err
}

// remove leaves the real node's directory as it was found.
func (w *workspace) remove(ctx context.Context) error {
	defer w.lock.Close()
	if err := w.empty(ctx); err != nil {
		return err
	}
	if err := os.Remove(w.lock.Name()); err != nil {
		return err
	}
	// One that isn't empty has been taken since, by another run or by a node.
	for _, dir := range append([]string{w.dir}, w.made...) {
		_ = os.Remove(dir)
	}
	return nil
}

func checkRoom(dir string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return fmt.Errorf("measure %s: %w", dir, err)
	}
	free := int64(stat.Bavail) * stat.Bsize
	if free < minFreeDisk {
		return fmt.Errorf("%s has %d MiB free, and the trial needs %s; make room, or give another --data-dir",
			dir, free>>20, bytesize.Size(minFreeDisk))
	}
	return nil
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func isLinked(f *os.File) bool {
	var stat unix.Stat_t
	return unix.Fstat(int(f.Fd()), &stat) == nil && stat.Nlink > 0
}
