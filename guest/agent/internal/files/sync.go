package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// changedDirs lists the directories that get a new entry when path and its missing parents are made.
func changedDirs(path string) (dirs []string) {
	for {
		// Cleaning the path would be wrong where ".." follows a link.
		dir, _ := filepath.Split(strings.TrimRight(path, "/"))
		if dir == "" {
			return dirs
		}
		dirs = append(dirs, dir)
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			return dirs
		}
		path = dir
	}
}

// syncDirs puts the directories' entries on disk. The overlay copies their parents
// up before it changes them, so the disk's journal commits those copies too.
func syncDirs(dirs []string) error {
	for _, dir := range dirs {
		f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			// A command has moved it already, or it is on a user's own FUSE mount.
			continue
		}
		if err != nil {
			return err
		}
		err = syncFile(f)
		_ = f.Close()
		if err != nil {
			return err
		}
	}
	return nil
}

// syncFile does nothing to a file that has no disk behind it, as in /proc.
func syncFile(f *os.File) error {
	err := f.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
