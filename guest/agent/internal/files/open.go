// Package files reads, writes and searches a guest's files as a call's user.
package files

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/agent/internal/account"
	"github.com/warren-sandbox/warren/guest/wire"
)

// maxGenerated bounds a file whose size is known only once it has been read.
const maxGenerated = 8 << 20

// File is an open file's contents.
type File interface {
	io.ReaderAt
	io.Closer
}

// Open opens a regular file for reading.
func Open(o wire.Open) (File, wire.FileInfo, error) {
	if o.Login {
		path, _, err := Locate(wire.Place{Path: o.Path, Run: o.Run})
		if err != nil {
			return nil, wire.FileInfo{}, err
		}
		o = wire.Open{Path: path}
	}
	path, err := resolve(o.Path, o.Run)
	if err != nil {
		return nil, wire.FileInfo{}, err
	}
	var (
		f    *os.File
		stat fs.FileInfo
	)
	err = account.Act(o.Run.User, func() (err error) {
		f, stat, err = openRegular(path)
		return err
	})
	if err != nil {
		return nil, wire.FileInfo{}, err
	}
	info := describe(path, stat)
	var mount unix.Statfs_t
	if unix.Fstatfs(int(f.Fd()), &mount) != nil || mount.Blocks > 0 {
		info.ETag = etagOf(stat)
		return f, info, nil
	}
	// Files in /proc and /sys are made as they are read.
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(nonblocking{f}, maxGenerated+1))
	if err == nil && len(data) > maxGenerated {
		err = wire.Errorf(wire.CodeInvalid, "%s is made by the kernel and is over %d MiB; copy it to a file first", path, maxGenerated>>20)
	}
	sum := fnv.New64a()
	sum.Write(data)
	info.Size = int64(len(data))
	info.ETag = fmt.Sprintf(`"%x"`, sum.Sum64())
	return generated{bytes.NewReader(data)}, info, err
}

// OpenIn opens a regular file under a root. path is what the caller knows it by.
func OpenIn(root *os.Root, name, path string) (File, wire.FileInfo, error) {
	// A device or a pipe must not even be opened.
	stat, err := root.Stat(name)
	if err == nil {
		err = checkRegular(path, stat)
	}
	if err != nil {
		return nil, wire.FileInfo{}, err
	}
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, wire.FileInfo{}, err
	}
	if stat, err = f.Stat(); err != nil {
		return nil, wire.FileInfo{}, errors.Join(err, f.Close())
	}
	info := describe(path, stat)
	info.ETag = etagOf(stat)
	return f, info, nil
}

// etagOf goes by the change time, which unlike the modification time can't be set back.
func etagOf(stat fs.FileInfo) string {
	sys := stat.Sys().(*syscall.Stat_t)
	return fmt.Sprintf(`"%x-%x-%x"`, sys.Ino, sys.Size, sys.Ctim.Nano())
}

type generated struct{ *bytes.Reader }

func (generated) Close() error { return nil }

// nonblocking is a reader that ends a file, such as /proc/kmsg, where a read would wait for more.
type nonblocking struct{ f *os.File }

func (r nonblocking) Read(p []byte) (int, error) {
	n, err := syscall.Read(int(r.f.Fd()), p)
	if n == 0 || err == syscall.EAGAIN {
		return 0, io.EOF
	}
	return max(n, 0), err
}

// openRegular opens a regular file. It never waits, as opening a FIFO otherwise would.
func openRegular(path string) (*os.File, fs.FileInfo, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	stat, err := f.Stat()
	if err == nil {
		err = checkRegular(path, stat)
	}
	if err != nil {
		_ = f.Close()
		return nil, nil, err
	}
	return f, stat, nil
}

func checkRegular(path string, stat fs.FileInfo) error {
	switch {
	case stat.IsDir():
		return wire.Errorf(wire.CodeIsDirectory, "%s is a directory", path)
	case !stat.Mode().IsRegular():
		return wire.Errorf(wire.CodeInvalid, "%s is a device, pipe or socket, not a regular file", path)
	}
	return nil
}

func describe(path string, stat fs.FileInfo) wire.FileInfo {
	// JSON has no way to write a later year.
	modified := time.Unix(min(stat.ModTime().Unix(), 253402300799), int64(stat.ModTime().Nanosecond()))
	return wire.FileInfo{Path: path, IsDir: stat.IsDir(), Size: stat.Size(), Mode: uint32(stat.Mode().Perm()), ModTime: modified.UTC()}
}

// resolve makes a path absolute. It leaves ".." to the kernel, which knows
// where links lead.
func resolve(path string, run warren.RunConfig) (string, error) {
	if path == "" || strings.ContainsRune(path, 0) {
		return "", wire.Errorf(wire.CodeInvalid, "the path %q is empty or holds a NUL byte", path)
	}
	if filepath.IsAbs(path) {
		return path, nil
	}
	return under(run.WorkDir, path), nil
}

// Locate returns the absolute path of a place, and its user.
func Locate(p wire.Place) (string, account.Account, error) {
	user, err := account.Find(p.Run.User)
	if err != nil {
		return "", user, err
	}
	path, err := resolve(user.Locate(p), p.Run)
	return path, user, err
}

func under(dir, name string) string { return strings.TrimRight(dir, "/") + "/" + name }
