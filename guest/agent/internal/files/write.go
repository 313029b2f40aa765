package files

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/agent/internal/account"
	"github.com/warren-sandbox/warren/guest/wire"
)

// An upload is staged under a name with one of these prefixes. The second, which begins with the first, is for a file that is new.
const (
	StagedPrefix    = ".warren-upload-"
	StagedNewPrefix = StagedPrefix + "new-"
)

// WriteAt is [Write] for an upload to a place. It returns the file's absolute path.
func WriteAt(u wire.Upload, r io.Reader) (path string, size int64, err error) {
	path, owner, err := Locate(wire.Place{Path: u.Path, Run: u.Run})
	if err != nil {
		return "", 0, err
	}
	if u.Replace {
		// A directory stays, and the write then says so.
		_ = syscall.Unlink(path)
	}
	size, err = writeFor(&owner, wire.Upload{Path: path, Mode: u.Mode, NoSync: u.NoSync}, r)
	if err == nil && u.Metadata != nil {
		err = setMetadata(path, u.Metadata)
	}
	return path, size, err
}

// Write puts r in a file, making its parents. It stages the bytes beside the
// file, so one that exists is untouched unless they all arrive. It returns once
// the file and its name are on disk.
func Write(u wire.Upload, r io.Reader) (size int64, err error) { return writeFor(nil, u, r) }

// writeFor gives what it makes to owner, unless that is nil.
func writeFor(owner *account.Account, u wire.Upload, r io.Reader) (size int64, err error) {
	path, err := resolve(u.Path, u.Run)
	if err != nil {
		return 0, err
	}
	sync := syncFile
	if u.NoSync {
		sync = func(*os.File) error { return nil }
	}
	var dirs []string
	err = account.Act(u.Run.User, func() (err error) {
		target := followLinks(path)
		dirs = changedDirs(target)
		size, err = write(target, u.Mode&0o7777, owner, r, sync)
		return err
	})
	if err == nil && !u.NoSync {
		// This is done as root, since a user can write to a directory that they can't open.
		err = syncDirs(dirs)
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		// The staging file's name would mean nothing to the caller.
		err = &fs.PathError{Op: "write", Path: path, Err: failed.Err}
	}
	return size, err
}

func write(path string, mode uint32, owner *account.Account, r io.Reader, sync func(*os.File) error) (int64, error) {
	dir, name := filepath.Split(path)
	if name == "" {
		return 0, wire.Errorf(wire.CodeIsDirectory, "%s is a directory", path)
	}
	var old *syscall.Stat_t
	if stat, err := os.Stat(path); err == nil {
		if err := checkRegular(path, stat); err != nil {
			return 0, err
		}
		// A rename would get around the file's own permissions.
		if err := unix.Faccessat2(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS); err != nil {
			return 0, &fs.PathError{Err: err}
		}
		old = stat.Sys().(*syscall.Stat_t)
	} else if err := makeAll(dir, owner); err != nil {
		return 0, err
	}

	prefix := StagedPrefix
	if old == nil {
		prefix = StagedNewPrefix
	}
	staged, err := os.CreateTemp(dir, prefix)
	if err != nil {
		if old == nil || errors.Is(err, syscall.ENOSPC) {
			return 0, err
		}
		// The file can be written and its directory can't, as in /proc.
		return overwriteOnArrival(path, mode, r, sync)
	}
	defer staged.Close()
	defer os.Remove(staged.Name())
	if old == nil {
		give(staged.Name(), owner)
	}
	size, err := stage(staged, r)
	if err != nil {
		return 0, err
	}
	// Otherwise a crash could leave the new name on a file with no bytes.
	if err := sync(staged); err != nil {
		return 0, err
	}
	err = replace(staged, path, mode, old)
	if err == nil {
		return size, nil
	}
	if errors.Is(err, syscall.ENOSPC) || !hasRoomToGrow(staged, size, old) {
		return 0, &fs.PathError{Err: syscall.ENOSPC}
	}
	return overwrite(path, mode, io.NewSectionReader(staged, 0, size), sync)
}

// stage copies r in whole chunks, since a socket gives little at a time. It has the
// disk begin on each few as they come, so that little is left for the sync.
func stage(f *os.File, r io.Reader) (size int64, _ error) {
	const writeBackBytes = 8 << 20
	out := bufio.NewWriterSize(struct{ io.Writer }{f}, wire.MaxData)
	for {
		n, err := out.ReadFrom(io.LimitReader(r, writeBackBytes))
		if err == nil {
			err = out.Flush()
		}
		size += n
		if err != nil || n < writeBackBytes {
			return size, err
		}
		_ = unix.SyncFileRange(int(f.Fd()), size-n, n, unix.SYNC_FILE_RANGE_WRITE)
	}
}

// hasRoomToGrow reports whether the old file could be written in place, while the staged one still takes its space.
func hasRoomToGrow(staged *os.File, size int64, old *syscall.Stat_t) bool {
	var disk unix.Statfs_t
	if old == nil || unix.Fstatfs(int(staged.Fd()), &disk) != nil || disk.Blocks == 0 {
		return true
	}
	return size <= old.Blocks*512+int64(disk.Bavail)*disk.Bsize
}

// replace renames the staged file into place, unless that would lose the old
// one's owner, its attributes or its other names.
func replace(staged *os.File, path string, mode uint32, old *syscall.Stat_t) error {
	if old != nil {
		if old.Nlink > 1 {
			return syscall.EMLINK
		}
		if err := staged.Chown(int(old.Uid), int(old.Gid)); err != nil {
			return err
		}
		// A change of owner would drop its capabilities, so these come second.
		if err := copyAttributes(staged, path, old); err != nil {
			return err
		}
		mode = cmp.Or(mode, old.Mode&0o7777)
	} else {
		mode = cmp.Or(mode, 0o644)
	}
	if err := syscall.Fchmod(int(staged.Fd()), mode); err != nil {
		return err
	}
	return os.Rename(staged.Name(), path)
}

// overwriteOnArrival holds the bytes in /tmp until they have all come, if that has a place for them.
func overwriteOnArrival(path string, mode uint32, r io.Reader, sync func(*os.File) error) (int64, error) {
	held, err := os.OpenFile("/tmp", os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return overwrite(path, mode, r, sync)
	}
	defer held.Close()
	size, err := io.Copy(struct{ io.Writer }{held}, r)
	if err != nil {
		return 0, err
	}
	return overwrite(path, mode, io.NewSectionReader(held, 0, size), sync)
}

func overwrite(path string, mode uint32, r io.Reader, sync func(*os.File) error) (int64, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return 0, err
	}
	size, err := io.Copy(struct{ io.Writer }{f}, r)
	if err == nil && mode != 0 {
		err = syscall.Fchmod(int(f.Fd()), mode)
	}
	if err == nil {
		err = sync(f)
	}
	closeErr := f.Close()
	return size, cmp.Or(err, closeErr)
}

// followLinks returns the file that writing to path would reach, even one that
// doesn't exist yet.
func followLinks(path string) string {
	for range 40 {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.Split(path)
			target = dir + target
		}
		path = target
	}
	return path
}

// MakeWorkDir makes run's working directory, for its user, if it is missing.
func MakeWorkDir(run warren.RunConfig) error {
	if _, err := os.Stat(cmp.Or(run.WorkDir, "/")); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(run.WorkDir, 0o755); err != nil {
		return err
	}
	user, err := account.Find(run.User)
	if err != nil {
		return err
	}
	return os.Chown(run.WorkDir, int(user.UID), int(user.GID))
}
