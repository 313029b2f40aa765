package files

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/warren-sandbox/warren/guest/agent/internal/account"
	"github.com/warren-sandbox/warren/guest/wire"
)

// Describe returns the entry of an absolute path.
func Describe(path string, names account.Names) (wire.Entry, error) {
	stat, err := os.Lstat(path)
	if err != nil {
		return wire.Entry{}, err
	}
	sys := stat.Sys().(*syscall.Stat_t)
	entry := wire.Entry{
		Path: path, Mode: stat.Mode(), Size: stat.Size(), ModTime: describe(path, stat).ModTime,
		Owner: names.User(sys.Uid), Group: names.Group(sys.Gid), Metadata: metadataOf(path),
	}
	if stat.Mode().Type() != fs.ModeSymlink {
		return entry, nil
	}
	entry.Target, err = filepath.EvalSymlinks(path)
	if err != nil {
		entry.Target = followLinks(path)
	}
	if target, err := os.Stat(path); err == nil {
		entry.TargetMode = new(target.Mode())
	}
	return entry, nil
}

// Act does one thing to a name.
func Act(act wire.EntryAction) (wire.Entry, error) {
	path, owner, err := Locate(act.Place)
	if err != nil {
		return wire.Entry{}, err
	}
	result := path
	if act.Verb == wire.VerbMove {
		result = owner.Locate(wire.Place{Path: act.Other, Run: act.Run})
	}
	dirs := changedDirs(result)
	switch act.Verb {
	case wire.VerbStat:
		dirs = nil
	case wire.VerbMakeDir:
		err = makeDir(path, &owner, act.Mode)
	case wire.VerbMove:
		err = move(path, result, &owner)
	case wire.VerbLink:
		err = link(path, act.Other, &owner)
	case wire.VerbRemove:
		err = remove(path)
	default:
		err = wire.Errorf(wire.CodeUnsupported, "the sandbox's agent can't %s a file", act.Verb)
	}
	if err == nil && !act.NoSync {
		err = syncDirs(dirs)
	}
	if err != nil || act.Verb == wire.VerbRemove {
		return wire.Entry{}, err
	}
	return Describe(result, account.ReadNames())
}

// give sets the owner of what has just been made, unless that is nil. Only a filesystem with no owners refuses root.
func give(path string, owner *account.Account) {
	if owner != nil {
		_ = os.Lchown(path, int(owner.UID), int(owner.GID))
	}
}

// makeAll is [os.MkdirAll] that gives what it makes to owner.
func makeAll(dir string, owner *account.Account) error {
	// Each but the last of these is missing.
	dirs := changedDirs(under(dir, "name"))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, made := range dirs[:len(dirs)-1] {
		give(made, owner)
	}
	return nil
}

func makeParents(path string, owner *account.Account) error {
	dir, _ := filepath.Split(strings.TrimRight(path, "/"))
	return makeAll(dir, owner)
}

func makeDir(path string, owner *account.Account, mode uint32) error {
	stat, err := os.Stat(path)
	switch {
	case err == nil && stat.IsDir():
		return wire.Errorf(wire.CodeExists, "the directory %s already exists", path)
	case err == nil:
		return wire.Errorf(wire.CodeInvalid, "%s already exists, and is not a directory", path)
	}
	if err := makeAll(path, owner); err != nil || mode == 0 {
		return err
	}
	return syscall.Chmod(path, mode&0o7777)
}

func move(from, to string, owner *account.Account) error {
	if _, err := os.Lstat(from); err != nil {
		return err
	}
	if err := makeParents(to, owner); err != nil {
		return err
	}
	err := os.Rename(from, to)
	if errors.Is(err, syscall.EXDEV) {
		return wire.Errorf(wire.CodeInvalid, "%s can't be renamed to %s, which is on another filesystem; run mv", from, to)
	}
	return err
}

func link(path, target string, owner *account.Account) error {
	if err := makeParents(path, owner); err != nil {
		return err
	}
	// If it stays, the link fails and says so.
	_ = syscall.Unlink(path)
	if err := os.Symlink(target, path); err != nil {
		return err
	}
	give(path, owner)
	return nil
}

func remove(path string) error {
	if filepath.Clean(path) == "/" {
		return wire.Errorf(wire.CodeInvalid, "the root directory can't be removed")
	}
	return os.RemoveAll(path)
}

// List describes what is under a directory.
func List(ctx context.Context, list wire.ListEntries, found func(wire.Entry) error) error {
	dir, _, err := Locate(list.Place)
	if err == nil {
		err = CheckDir(dir)
	}
	if err != nil {
		return err
	}
	return lister{ctx: ctx, names: account.ReadNames(), found: found}.list(dir, list.Depth)
}

// CheckDir returns an error unless a path leads to a directory.
func CheckDir(path string) error {
	stat, err := os.Stat(path)
	if err == nil && !stat.IsDir() {
		return wire.Errorf(wire.CodeInvalid, "%s is not a directory", path)
	}
	return err
}

type lister struct {
	ctx   context.Context
	names account.Names
	found func(wire.Entry) error
}

func (l lister) list(dir string, depth int) error {
	children, err := os.ReadDir(dir)
	if err := cmp.Or(err, l.ctx.Err()); err != nil {
		return err
	}
	for _, child := range children {
		entry, err := Describe(under(dir, child.Name()), l.names)
		if err == nil {
			err = l.found(entry)
		}
		if err == nil && entry.Mode.IsDir() && depth > 1 {
			err = l.list(entry.Path, depth-1)
		}
		// It may have gone since its directory was read.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
