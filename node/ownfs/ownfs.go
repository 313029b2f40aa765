// Package ownfs gives a node reflinks on a filesystem that has none, such as ext4. The node makes an XFS in a sparse
// file of its data directory, and keeps there all the files that machines share or clone.
//
// The file is inside the directory that it is mounted on. So a copy of the data directory has either the
// files or the filesystem that holds them, and never both, and a node can start from either copy.
//
// It is implementation, and no part of Warren's Go API.
package ownfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/node/capacity"
)

const (
	// filesDir is the mount point, in the data directory. stagedDir is that while the filesystem is made.
	filesDir  = "files"
	stagedDir = "files.new"
	// imageFile has the version of all that this package stores in its name.
	imageFile    = "v1.xfs"
	imagePattern = "v*.xfs"
	// leastBytes is the smallest disk on which the filesystem's log and reserves are worth their space.
	leastBytes = 8 << 30
)

// Mode says when a node makes a filesystem. One that it has made is used whatever the mode.
type Mode string

const (
	// Never is also the meaning of the zero value.
	Never Mode = "never"
	// Auto makes one for a new data directory that has no reflinks, if the host can.
	Auto Mode = "auto"
	// Always moves the files of an older data directory into it too, and fails if the host can't.
	Always Mode = "always"
)

// Config describes a data directory, which the caller has locked.
type Config struct {
	DataDir string
	Mode    Mode
	// Names are the directories that belong in the filesystem.
	// The first is left as a plain file in the data directory, at which a release that knows no such filesystem stops.
	Names []string
	// HasMachines reports whether any runs on the files in a directory.
	HasMachines func(dir string) bool
	Log         *slog.Logger
}

// Locate returns the directory that holds a node's files, which is the data directory itself unless it has a filesystem of its own.
func Locate(dataDir string) string {
	dir := filepath.Join(dataDir, filesDir)
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return dataDir
	}
	return dir
}

// Mount is [Locate] for a caller that is to read the files. It mounts the filesystem if need be, and leaves it mounted.
func Mount(ctx context.Context, dataDir string, log *slog.Logger) (string, error) {
	dir := Locate(dataDir)
	if dir == dataDir {
		return dir, nil
	}
	entries, err := os.ReadDir(dir)
	switch {
	case err != nil:
		return "", fmt.Errorf("%w; if its disk was full or has failed, mend that, and run `umount --lazy %s`", err, dir)
	case len(entries) == 0:
		return "", warren.Errorf(warren.ErrConflict, "%s is empty, as in a copy that left out other filesystems; "+
			"copy the node's files into it, or remove it to start without them", dir)
	}
	if err := mountIfThere(ctx, dir, log); err != nil {
		return "", fmt.Errorf("mount the filesystem in %s: %w", dir, err)
	}
	return dir, nil
}

// Open is [Mount] for the node, which first makes the filesystem if it should. That stays mounted, since machines outlive the node.
func Open(ctx context.Context, c Config) (string, error) {
	if err := discard(filepath.Join(c.DataDir, stagedDir)); err != nil {
		return "", err
	}
	dir, err := Mount(ctx, c.DataDir, c.Log)
	if err == nil {
		err = c.settle(dir)
	}
	if err != nil {
		return "", err
	}
	if made, err := c.makeIfWanted(ctx, dir); !made {
		return dir, err
	}
	if dir, err = Mount(ctx, c.DataDir, c.Log); err != nil {
		return "", err
	}
	return dir, c.settle(dir)
}

// settle leaves none of the node's files outside dir.
func (c Config) settle(dir string) error {
	signpost := filepath.Join(c.DataDir, c.Names[0])
	isPosted := func() bool {
		info, err := os.Lstat(signpost)
		return err == nil && info.Mode().IsRegular()
	}
	if dir == c.DataDir {
		if isPosted() {
			return os.Remove(signpost)
		}
		return nil
	}
	if err := c.finishMove(dir); err != nil {
		return err
	}
	if stray := c.namesIn(c.DataDir); len(stray) > 0 {
		return warren.Errorf(warren.ErrConflict, "%s is outside %s, where this node keeps its files; move it there, or away",
			filepath.Join(c.DataDir, stray[0]), dir)
	}
	if !isPosted() {
		// A node must start on a full disk, to be cleared.
		_ = os.Remove(signpost)
		_ = os.WriteFile(signpost, []byte("This node keeps its files under "+filesDir+"/.\n"), 0o600)
	}
	return nil
}

// makeIfWanted is given the directory that has the node's files now.
func (c Config) makeIfWanted(ctx context.Context, dir string) (made bool, _ error) {
	if c.Mode != Auto && c.Mode != Always {
		return false, nil
	}
	if has, err := cowfs.Reflinks(dir); has || err != nil {
		// On a full disk this can't be found out, and the node must start to be cleared.
		return false, nil //nolint:nilerr // The next start tries again.
	}
	if c.Mode == Always {
		if err := c.make(ctx, dir); err != nil {
			return false, fmt.Errorf("--own-filesystem always: %w", err)
		}
		return true, nil
	}
	err := c.checkNew(dir)
	if err == nil {
		err = c.make(ctx, dir)
	}
	// A failure after its last step leaves the files in their new place.
	if err != nil && ctx.Err() == nil && Locate(c.DataDir) == dir {
		c.Log.Warn("each fork, snapshot and resume will copy a sandbox's whole disk", "reason", err)
		return false, nil
	}
	return err == nil, err
}

// checkNew says why [Auto] makes no filesystem, as far as that can be known without trying.
func (c Config) checkNew(dir string) error {
	if len(c.namesIn(dir)) > 0 {
		return errors.New("its files are on a filesystem with no reflinks; " +
			"pause or stop the sandboxes, and start the node once with --own-filesystem always")
	}
	total, _, err := capacity.DiskSpace(c.DataDir)
	if err == nil && total < leastBytes {
		return fmt.Errorf("its filesystem has no reflinks, and a node makes its own only on a disk of %s or more", bytesize.Size(leastBytes))
	}
	return errors.Join(err, checkHost())
}

func checkHost() error {
	if _, err := findProgram("mkfs.xfs"); err != nil {
		return err
	}
	if _, err := os.Stat(loopControl); err != nil {
		return fmt.Errorf("the host has no loop devices: %w", err)
	}
	return nil
}

// Check returns why a node with [Auto] would have no reflinks in a data directory whose own filesystem has none.
// If that doesn't exist yet, give it the nearest directory that does, and no names.
func Check(dataDir string, names []string) error {
	dir := Locate(dataDir)
	if _, err := os.Stat(filepath.Join(dir, imageFile)); err == nil {
		return nil
	}
	if has, err := cowfs.Reflinks(dir); has || err != nil {
		return err
	}
	return Config{DataDir: dataDir, Names: names}.checkNew(dir)
}

// namesIn returns those of the names that a directory has, with anything in them.
func (c Config) namesIn(dir string) []string {
	return slices.DeleteFunc(slices.Clone(c.Names), func(name string) bool {
		entries, _ := os.ReadDir(filepath.Join(dir, name))
		return len(entries) == 0
	})
}

// Unmount is for a data directory that is to be removed, and that no node uses.
func Unmount(dataDir string) error {
	if err := unmount(filepath.Join(dataDir, stagedDir)); err != nil {
		return err
	}
	return unmount(filepath.Join(dataDir, filesDir))
}

func unmount(dir string) error {
	if !isMountPoint(dir) {
		return nil
	}
	return os.NewSyscallError("unmount "+dir, unix.Unmount(dir, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW))
}

// discard removes a filesystem that was never finished.
func discard(dir string) error {
	if err := unmount(dir); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// isMountPoint also holds for an XFS that has shut down, which answers only with an error.
func isMountPoint(dir string) bool {
	var own, parent unix.Stat_t
	err := unix.Lstat(dir, &own)
	return errors.Is(err, unix.EIO) || err == nil && unix.Stat(filepath.Dir(dir), &parent) == nil && own.Dev != parent.Dev
}

// mountIfThere leaves a directory of plain files as it is, and one that is mounted already.
func mountIfThere(ctx context.Context, dir string, log *slog.Logger) error {
	images, _ := fs.Glob(os.DirFS(dir), imagePattern)
	if len(images) == 0 {
		return nil
	}
	if !slices.Equal(images, []string{imageFile}) {
		return warren.Errorf(warren.ErrUnsupported, "it holds %s, and this Warren reads only %s; use the release that made it, or a later one",
			images[len(images)-1], imageFile)
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 1 {
		return warren.Errorf(warren.ErrConflict, "it would hide the other files there; move away either those or %s", imageFile)
	}
	if err := mount(dir); err != nil {
		return err
	}
	if err := refit(ctx, dir); err != nil {
		log.Warn("fit the node's own filesystem to its disk", "error", err)
	}
	return nil
}

// findProgram also looks where an ordinary user's PATH doesn't.
func findProgram(name string) (string, error) {
	for _, path := range []string{name, "/usr/sbin/" + name} {
		if found, err := exec.LookPath(path); err == nil {
			return found, nil
		}
	}
	return "", fmt.Errorf("%s is missing; install xfsprogs", name)
}
