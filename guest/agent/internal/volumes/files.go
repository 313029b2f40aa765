package volumes

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/agent/internal/files"
	"github.com/warren-sandbox/warren/guest/wire"
)

// Open opens a regular file for reading.
func (s *Set) Open(at wire.VolumePath) (files.File, wire.FileInfo, error) {
	v, name, err := s.find(at)
	if err != nil {
		return nil, wire.FileInfo{}, err
	}
	f, info, err := files.OpenIn(v.root, name, shown(name))
	return f, info, explain(name, err)
}

// List describes what is under a directory.
func (s *Set) List(list wire.VolumeList, found func(warren.VolumeFile) error) error {
	v, name, err := s.find(list.VolumePath)
	if err != nil {
		return err
	}
	return explain(name, v.list(name, list.Depth, found))
}

func (v *volume) list(dir string, depth int, found func(warren.VolumeFile) error) error {
	f, err := v.root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	entries, err := f.ReadDir(wire.MaxMatches + 1)
	_ = f.Close()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		file, err := v.describe(name)
		if errors.Is(err, fs.ErrNotExist) || name == "lost+found" {
			continue
		}
		if err != nil {
			return err
		}
		if err := found(file); err != nil {
			return err
		}
		if file.Type != warren.Directory || depth <= 1 {
			continue
		}
		if err := v.list(name, depth-1, found); err != nil {
			return err
		}
	}
	return nil
}

// Act does one thing to a file. content is for a write.
func (s *Set) Act(act wire.VolumeFile, content io.Reader) (warren.VolumeFile, error) {
	v, name, err := s.find(act.VolumePath)
	if err != nil {
		return warren.VolumeFile{}, err
	}
	file, err := v.act(filepath.Clean(name), act, content)
	if err == nil && act.Action != wire.ActionStat {
		err = unix.Syncfs(int(v.top.Fd()))
	}
	return file, explain(name, err)
}

func (v *volume) act(name string, act wire.VolumeFile, content io.Reader) (warren.VolumeFile, error) {
	old, err := v.describe(name)
	exists := err == nil
	switch {
	case act.Action == wire.ActionStat, !exists && !errors.Is(err, fs.ErrNotExist):
		return old, err
	case exists && act.Exclusive:
		return old, fs.ErrExist
	case act.Action == wire.ActionRemove && exists:
		return old, v.root.RemoveAll(name)
	case act.Action == wire.ActionChange && exists:
		err = v.setAttributes(name, act.Attributes, old)
	case act.Action == wire.ActionMakeDir:
		err = v.makeDir(name, act.Attributes)
	case act.Action == wire.ActionWrite, act.Action == wire.ActionLink:
		err = v.replace(name, act, old, content)
	}
	if err != nil {
		return warren.VolumeFile{}, err
	}
	return v.describe(name)
}

// makeDir makes a directory and its parents, unless it is there.
func (v *volume) makeDir(name string, wanted wire.Attributes) error {
	info, err := v.root.Stat(name)
	switch {
	case err == nil && info.IsDir():
		return nil
	case err == nil:
		return wire.Errorf(wire.CodeExists, "%s exists, and is no directory", shown(name))
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	usual, err := v.usualIn(filepath.Dir(name), wanted, 0o755)
	if err != nil {
		return err
	}
	// Another call may be making it too.
	if err := v.root.Mkdir(name, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return v.setAttributes(name, wanted, usual)
}

// usualIn makes a directory if need be, for the wanted owner, and returns the attributes that a new file there has by default.
func (v *volume) usualIn(dir string, wanted wire.Attributes, mode uint32) (warren.VolumeFile, error) {
	if err := v.makeDir(dir, wire.Attributes{UID: wanted.UID, GID: wanted.GID}); err != nil {
		return warren.VolumeFile{}, err
	}
	info, err := v.root.Stat(dir)
	if err != nil {
		return warren.VolumeFile{}, err
	}
	st := info.Sys().(*syscall.Stat_t)
	return warren.VolumeFile{UID: st.Uid, GID: st.Gid, Mode: mode}, nil
}

// replace stages a file or a link beside its place, so that whatever is there stays unless all goes well.
func (v *volume) replace(name string, act wire.VolumeFile, old warren.VolumeFile, content io.Reader) error {
	if old.Type == warren.Directory {
		return syscall.EISDIR
	}
	usual, err := v.usualIn(filepath.Dir(name), act.Attributes, 0o644)
	if err != nil {
		return err
	}
	if old.Type == warren.RegularFile {
		usual = old
	}
	staged := filepath.Join(filepath.Dir(name), files.StagedPrefix+rand.Text()[:10])
	defer func() { _ = v.root.Remove(staged) }()
	if act.Action == wire.ActionLink {
		usual.Type = warren.Symlink
		err = v.root.Symlink(act.Target, staged)
	} else {
		err = v.write(staged, content)
	}
	if err != nil {
		return err
	}
	if err := v.setAttributes(staged, act.Attributes, usual); err != nil {
		return err
	}
	return v.root.Rename(staged, name)
}

func (v *volume) write(name string, content io.Reader) error {
	f, err := v.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := io.CopyBuffer(struct{ io.Writer }{f}, content, make([]byte, 64<<10)); err != nil {
		return err
	}
	// Otherwise a crash could leave the new name on a file with no bytes.
	return f.Sync()
}

// setAttributes gives a file the wanted ones, and for the rest the usual. A link has no mode.
func (v *volume) setAttributes(name string, wanted wire.Attributes, usual warren.VolumeFile) error {
	err := v.root.Lchown(name, int(valueOr(wanted.UID, usual.UID)), int(valueOr(wanted.GID, usual.GID)))
	if err != nil || usual.Type == warren.Symlink {
		return err
	}
	bits := valueOr(wanted.Mode, usual.Mode)
	mode := fs.FileMode(bits).Perm()
	for i, flag := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if bits&(0o1000<<i) != 0 {
			mode |= flag
		}
	}
	return v.root.Chmod(name, mode)
}

func valueOr(wanted *uint32, usual uint32) uint32 {
	if wanted == nil {
		return usual
	}
	return *wanted
}

func (v *volume) describe(name string) (warren.VolumeFile, error) {
	info, err := v.root.Lstat(name)
	if err != nil {
		return warren.VolumeFile{}, err
	}
	st := info.Sys().(*syscall.Stat_t)
	file := warren.VolumeFile{
		Path: shown(name), Type: warren.OtherFile, SizeBytes: st.Size, Mode: st.Mode & 0o7777, UID: st.Uid, GID: st.Gid,
		ModifiedAt: timeOf(st.Mtim), AccessedAt: timeOf(st.Atim), ChangedAt: timeOf(st.Ctim),
	}
	switch info.Mode().Type() {
	case 0:
		file.Type = warren.RegularFile
	case fs.ModeDir:
		file.Type = warren.Directory
	case fs.ModeSymlink:
		file.Type = warren.Symlink
		file.Target, err = v.root.Readlink(name)
	}
	return file, err
}

// timeOf needs no bound, since ext4 holds only years that JSON can.
func timeOf(t syscall.Timespec) time.Time { return time.Unix(t.Unix()).UTC() }

// shown is a name as callers know it.
func shown(name string) string { return filepath.Join("/", name) }

// explain puts the caller's path in an error, in place of a staged or a partial one.
func explain(name string, err error) error {
	if _, refused := errors.AsType[*wire.Error](err); refused || err == nil {
		return err
	}
	if errors.Is(err, fs.ErrExist) {
		return wire.Errorf(wire.CodeExists, "%s already exists", shown(name))
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return &fs.PathError{Op: "in the volume,", Path: shown(name), Err: errno}
	}
	// Package os has no name for this error, which is the only one of its own that a good path can meet.
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return wire.Errorf(wire.CodeInvalid, "%s has a link that is absolute, or leads out of the volume", shown(name))
	}
	return err
}
