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
	Names []string
	// HasMachines reports whether any runs on files that are straight in the data directory.
	HasMachines func() bool
	Log         *slog.Logger
}

// Locate returns the directory that holds a node's files, which is the data directory itself unless it has a filesystem of its own.
func Locate(dataDir string) string {
	dir := filepath.Join(dataDir, filesDir)
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return dir
	}
	return dataDir
}

// Open makes or mounts the filesystem as need be, and returns what [Locate] does. It stays mounted, since machines outlive the node.
func Open(ctx context.Context, c Config) (dir string, err error) {
	if err := discard(filepath.Join(c.DataDir, stagedDir)); err != nil {
		return "", err
	}
	if Locate(c.DataDir) == c.DataDir {
		if err := c.makeIfWanted(ctx); err != nil {
			return "", err
		}
	}
	dir = Locate(c.DataDir)
	if dir == c.DataDir {
		return dir, nil
	}
	if err := mountIfThere(ctx, dir, c.Log); err != nil {
		return "", fmt.Errorf("mount the filesystem in %s: %w", dir, err)
	}
	if err := c.finishMove(dir); err != nil {
		return "", err
	}
	if stray := c.namesIn(c.DataDir); len(stray) > 0 {
		return "", warren.Errorf(warren.ErrConflict, "%s is outside %s, where this node keeps its files; move it there, or away",
			filepath.Join(c.DataDir, stray[0]), dir)
	}
	return dir, nil
}

func (c Config) makeIfWanted(ctx context.Context) error {
	if c.Mode != Auto && c.Mode != Always {
		return nil
	}
	if has, err := cowfs.Reflinks(c.DataDir); has || err != nil {
		// On a full disk this can't be found out, and the node must start to be cleared.
		return nil //nolint:nilerr // The next start tries again.
	}
	if c.Mode == Always {
		if err := c.make(ctx); err != nil {
			return fmt.Errorf("--own-filesystem always: %w", err)
		}
		return nil
	}
	err := c.checkNew()
	if err == nil {
		err = c.make(ctx)
	}
	if err != nil && ctx.Err() == nil {
		c.Log.Warn("each fork, snapshot and resume will copy a sandbox's whole disk", "reason", err)
		return nil
	}
	return err
}

// checkNew says why [Auto] makes no filesystem, as far as that can be known without trying.
func (c Config) checkNew() error {
	if len(c.namesIn(c.DataDir)) > 0 {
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
	if dir == dataDir {
		return Config{DataDir: dataDir, Names: names}.checkNew()
	}
	if _, err := os.Stat(filepath.Join(dir, imageFile)); err == nil {
		return nil
	}
	has, err := cowfs.Reflinks(dir)
	if err == nil && !has {
		return fmt.Errorf("%s is a plain directory; move what it holds up into %s, and start the node once with --own-filesystem always", dir, dataDir)
	}
	return err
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
	return errors.Join(unmount(filepath.Join(dataDir, filesDir)), unmount(filepath.Join(dataDir, stagedDir)))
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

func isMountPoint(dir string) bool {
	var own, parent unix.Stat_t
	return unix.Lstat(dir, &own) == nil && unix.Stat(filepath.Dir(dir), &parent) == nil && own.Dev != parent.Dev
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
