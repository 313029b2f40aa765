package ownfs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/capacity"
)

const (
	// mostBytes is within the largest file that ext4 allows.
	mostBytes = 15 << 40
	// spareBytes is for the filesystem's log, and for the catalog while files are moved.
	spareBytes = 256 << 20
	// movedMark, in the filesystem, says that the data directory may still have the originals of its files.
	movedMark = "moved"
)

// make makes the filesystem, with a copy of the node's files in dir. Its last step is a rename, and before that nothing has changed.
func (c Config) make(ctx context.Context, dir string) (err error) {
	var sources []string
	for _, name := range c.namesIn(dir) {
		sources = append(sources, filepath.Join(dir, name))
	}
	if err := c.checkMove(dir, sources); err != nil {
		return err
	}
	staged := filepath.Join(c.DataDir, stagedDir)
	defer func() { err = errors.Join(err, discard(staged)) }()
	if err := format(ctx, staged); err != nil {
		return err
	}
	if err := mount(staged); err != nil {
		return err
	}
	if err := os.Chmod(staged, 0o700); err != nil {
		return err
	}
	if err := recordOverhead(staged); err != nil {
		return err
	}
	if len(sources) > 0 {
		c.Log.Info("moving the node's files into a filesystem of its own")
		// One run keeps the hard links between directories. Naming xattr makes its loss an error.
		if err := run(ctx, "cp", append([]string{"--archive", "--preserve=xattr", "--target-directory", staged}, sources...)...); err != nil {
			return err
		}
	}
	if err := os.WriteFile(filepath.Join(staged, movedMark), nil, 0o600); err != nil {
		return err
	}
	if err := syncFilesystem(staged); err != nil {
		return err
	}
	if err := unmount(staged); err != nil {
		return err
	}
	if dir == c.DataDir {
		return durable.Rename(staged, filepath.Join(c.DataDir, filesDir))
	}
	// The files are a plain copy of an earlier filesystem's, which now take the name of what is discarded.
	if err := unix.Renameat2(unix.AT_FDCWD, staged, unix.AT_FDCWD, dir, unix.RENAME_EXCHANGE); err != nil {
		return &os.LinkError{Op: "exchange", Old: staged, New: dir, Err: err}
	}
	return durable.Sync(c.DataDir)
}

func (c Config) checkMove(dir string, sources []string) error {
	if err := checkHost(); err != nil {
		return err
	}
	if len(sources) > 0 && c.HasMachines(dir) {
		return errors.New("sandboxes are running on the files that would move; start the node without this, and pause or stop them first")
	}
	_, used := cowfs.Measure(sources)
	_, free, err := capacity.DiskSpace(c.DataDir)
	if err == nil && free < used+spareBytes {
		return fmt.Errorf("it takes %s of free disk, and there is %s", bytesize.Size(used+spareBytes), bytesize.Size(free))
	}
	return err
}

// finishMove removes the originals of the files in the filesystem.
func (c Config) finishMove(dir string) error {
	mark := filepath.Join(dir, movedMark)
	if _, err := os.Stat(mark); err != nil {
		return nil //nolint:nilerr // There is no move to finish.
	}
	for _, name := range c.Names {
		if err := os.RemoveAll(filepath.Join(c.DataDir, name)); err != nil {
			return err
		}
	}
	if err := durable.Sync(c.DataDir); err != nil {
		return err
	}
	if err := os.Remove(mark); err != nil {
		return err
	}
	return durable.Sync(dir)
}

// format makes dir, with an empty filesystem in it that is as large as the disk.
func format(ctx context.Context, dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	size, err := sizeFor(filepath.Dir(dir))
	if err != nil {
		return err
	}
	image := filepath.Join(dir, imageFile)
	if err := os.WriteFile(image, nil, 0o600); err != nil {
		return err
	}
	if err := os.Truncate(image, size); err != nil {
		return err
	}
	// The sectors suit direct I/O on any disk. The log's size is the least that mkfs takes, and its default would grow to 2 GiB.
	err = run(ctx, "mkfs.xfs", "-q", "-K", "-m", "reflink=1,rmapbt=0", "-s", fmt.Sprint("size=", blockBytes), "-l", "size=64m", image)
	if err != nil {
		return err
	}
	if err := durable.Sync(image); err != nil {
		return err
	}
	return durable.Sync(dir)
}

func sizeFor(dataDir string) (int64, error) {
	total, _, err := capacity.DiskSpace(dataDir)
	return min(total, mostBytes) &^ (blockBytes - 1), err
}

func syncFilesystem(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd())))
}

func run(ctx context.Context, name string, args ...string) error {
	path, err := findProgram(name)
	if err != nil {
		return err
	}
	if output, err := exec.CommandContext(ctx, path, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %.2000s", name, errors.Join(context.Cause(ctx), err), bytes.TrimSpace(output))
	}
	return nil
}
