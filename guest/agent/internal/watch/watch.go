package watch

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/agent/internal/account"
	"github.com/warren-sandbox/warren/guest/agent/internal/files"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// maxPendingBytes bounds the changes that wait to be taken, each of which counts as its name and changeBytes.
	maxPendingBytes = 1 << 20
	changeBytes     = 64

	events = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE | unix.IN_DELETE_SELF
)

var (
	errOverflow = wire.Errorf(wire.CodeFailed, "changes came faster than they were taken, and some were lost; watch again")
	remoteTypes = []int64{unix.FUSE_SUPER_MAGIC, unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}
)

// Watch follows one directory.
type Watch struct {
	ID string

	spec    wire.Watch
	root    string
	inotify *os.File
	raw     syscall.RawConn
	// arrived holds a value while there may be something to take.
	arrived chan struct{}
	forget  func()

	mu sync.Mutex
	// dirs has each watched directory, relative to root, by its watch descriptor.
	dirs map[int32]string
	// staged is the name of the upload that was last renamed, and cookie is that of its rename.
	staged       string
	cookie       uint32
	pending      []wire.Change
	pendingBytes int
	// failure ends the watch.
	failure error
}

func open(spec wire.Watch) (*Watch, error) {
	root, _, err := files.Locate(spec.Place)
	if err != nil {
		return nil, err
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	w := &Watch{spec: spec, root: root, inotify: os.NewFile(uintptr(fd), "inotify"), arrived: make(chan struct{}, 1), dirs: map[int32]string{}}
	w.raw, err = w.inotify.SyscallConn()
	if err == nil {
		err = w.begin(fd)
	}
	if err != nil {
		_ = w.inotify.Close()
		return nil, err
	}
	go func() {
		// It returns once the watch has failed or been closed.
		_ = w.raw.Read(func(fd uintptr) bool { return w.drain(int(fd)) != nil })
	}()
	return w, nil
}

func (w *Watch) begin(fd int) error {
	if err := files.CheckDir(w.root); err != nil {
		return err
	}
	var mount unix.Statfs_t
	if unix.Statfs(w.root, &mount) == nil && slices.Contains(remoteTypes, mount.Type) && !w.spec.Remote {
		return wire.Errorf(wire.CodeInvalid, "%s is on a network filesystem, whose other users' changes can't be seen", w.root)
	}
	return w.add(fd, ".", false)
}

// add watches a directory, and in a recursive watch those under it. A new one may have gained entries before that.
func (w *Watch) add(fd int, dir string, isNew bool) error {
	path := filepath.Join(w.root, dir)
	descriptor, err := unix.InotifyAddWatch(fd, path, events|unix.IN_ONLYDIR)
	if errors.Is(err, unix.ENOSPC) {
		return wire.Errorf(wire.CodeInvalid, "%s has more directories than fs.inotify.max_user_watches allows", w.root)
	}
	if err != nil {
		return &fs.PathError{Op: "watch", Path: path, Err: err}
	}
	w.dirs[int32(descriptor)] = dir
	if !w.spec.Recursive {
		return nil
	}
	children, _ := os.ReadDir(path)
	for _, child := range children {
		name := filepath.Join(dir, child.Name())
		if isNew && !strings.HasPrefix(child.Name(), files.StagedPrefix) {
			w.note(name, wire.ChangeCreate)
			if child.Type().IsRegular() {
				w.note(name, wire.ChangeWrite)
			}
		}
		if !child.IsDir() {
			continue
		}
		if err := w.addBelow(fd, name, isNew); err != nil {
			return err
		}
	}
	return nil
}

// addBelow is [Watch.add] for a directory that may have gone, or be on a user's own FUSE mount.
func (w *Watch) addBelow(fd int, dir string, isNew bool) error {
	err := w.add(fd, dir, isNew)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}

// drain reads all that the kernel has, and returns why the watch has failed, if it has.
func (w *Watch) drain(fd int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	var buffer [4096]byte
	for w.failure == nil {
		n, err := unix.Read(fd, buffer[:])
		if err != nil {
			break
		}
		for rest := buffer[:n]; len(rest) > 0 && w.failure == nil; {
			var event unix.InotifyEvent
			_, _ = binary.Decode(rest, binary.NativeEndian, &event) // The kernel gives whole events.
			end := unix.SizeofInotifyEvent + event.Len
			w.handle(fd, event, unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end]))
			rest = rest[end:]
		}
	}
	if len(w.pending) > 0 || w.failure != nil {
		select {
		case w.arrived <- struct{}{}:
		default:
		}
	}
	return w.failure
}

func (w *Watch) handle(fd int, event unix.InotifyEvent, base string) {
	is := func(mask uint32) bool { return event.Mask&mask != 0 }
	dir, watched := w.dirs[event.Wd]
	name := filepath.Join(dir, base)
	switch {
	case is(unix.IN_Q_OVERFLOW):
		w.failure = errOverflow
	case is(unix.IN_IGNORED):
		delete(w.dirs, event.Wd)
	case !watched, base == "" && dir != ".":
		// A directory's parent reports what happens to the directory itself.
	case strings.HasPrefix(base, files.StagedPrefix):
		if is(unix.IN_MOVED_FROM) {
			w.staged, w.cookie = base, event.Cookie
		}
	case is(unix.IN_MOVED_TO) && w.staged != "" && event.Cookie == w.cookie:
		// An upload shows as the write that it stands for.
		if strings.HasPrefix(w.staged, files.StagedNewPrefix) {
			w.note(name, wire.ChangeCreate, wire.ChangeAttributes)
		}
		w.note(name, wire.ChangeWrite)
	case is(unix.IN_CREATE | unix.IN_MOVED_TO):
		w.note(name, wire.ChangeCreate)
		if !is(unix.IN_ISDIR) || !w.spec.Recursive {
			return
		}
		if err := w.addBelow(fd, name, is(unix.IN_CREATE)); err != nil {
			w.failure = err
		}
	case is(unix.IN_MOVED_FROM):
		w.note(name, wire.ChangeRename)
		if is(unix.IN_ISDIR) {
			w.drop(fd, name)
		}
	case is(unix.IN_MODIFY):
		w.note(name, wire.ChangeWrite)
	case is(unix.IN_ATTRIB):
		w.note(name, wire.ChangeAttributes)
	case is(unix.IN_DELETE | unix.IN_DELETE_SELF):
		w.note(name, wire.ChangeRemove)
	}
}

// drop stops watching a tree that has been moved.
func (w *Watch) drop(fd int, tree string) {
	for descriptor, dir := range w.dirs {
		if strings.HasPrefix(dir+"/", tree+"/") {
			_, _ = unix.InotifyRmWatch(fd, uint32(descriptor))
			delete(w.dirs, descriptor)
		}
	}
}

func (w *Watch) note(name string, kinds ...wire.ChangeKind) {
	for _, kind := range kinds {
		change := wire.Change{Name: name, Kind: kind}
		// As the kernel does, this merges a change with an equal one before it.
		if len(w.pending) > 0 && w.pending[len(w.pending)-1] == change {
			continue
		}
		w.pendingBytes += len(name) + changeBytes
		if w.pendingBytes > maxPendingBytes {
			w.pending, w.failure = nil, errOverflow
			return
		}
		w.pending = append(w.pending, change)
	}
}

// Wait reports whether there came something to take before ctx ended.
func (w *Watch) Wait(ctx context.Context) bool {
	select {
	case <-w.arrived:
		return true
	case <-ctx.Done():
		return false
	}
}

// Take returns every change that was made before the call, and has not been taken.
func (w *Watch) Take() (changes []wire.Change, err error) {
	if closed := w.raw.Control(func(fd uintptr) { err = w.drain(int(fd)) }); closed != nil {
		return nil, closed
	}
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	changes = w.pending
	w.pending, w.pendingBytes = nil, 0
	w.mu.Unlock()
	if !w.spec.Entries || len(changes) == 0 {
		return changes, nil
	}
	names := account.ReadNames()
	for i, change := range changes {
		entry, err := files.Describe(filepath.Join(w.root, change.Name), names)
		if err == nil && change.Kind != wire.ChangeRemove && change.Kind != wire.ChangeRename {
			changes[i].Entry = &entry
		}
	}
	return changes, nil
}

// Close ends the watch.
func (w *Watch) Close() {
	w.forget()
	_ = w.inotify.Close()
}
