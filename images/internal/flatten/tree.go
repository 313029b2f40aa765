package flatten

import (
	"archive/tar"
	"context"
	"errors"
	"maps"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// Tree is the filesystem that the layers applied so far amount to.
type Tree struct {
	root   *inode
	layer  int // the one being applied, from 1
	budget *Budget
}

// child is a name in a directory.
type child struct {
	*inode
	// layer is the last one to write at or below this name.
	layer int
}

func newTree(budget *Budget) *Tree {
	return &Tree{root: newDir(attributes{mode: 0o755}), budget: budget}
}

func newDir(a attributes) *inode {
	return &inode{kind: tar.TypeDir, attributes: a, children: map[string]child{}}
}

func (t *Tree) apply(ctx context.Context, entries []entry) error {
	t.layer++
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		// Runtimes ignore an entry for the root itself.
		if e.name == "." {
			continue
		}
		if err := t.place(e); err != nil {
			return refuse("%.200q: %w", e.name, err)
		}
	}
	return nil
}

func (t *Tree) place(e entry) error {
	parent, name := path.Split(e.name)
	hidden, isWhiteout := strings.CutPrefix(name, whiteoutPrefix)
	dir, err := t.makeParents(parent, hidden, e.mtime)
	switch {
	case isWhiteout && errors.Is(err, errParentNotDir):
		return nil // what replaced the directory has hidden its content already
	case err != nil:
		return err
	case name == opaqueMarker:
		t.hideLower(dir)
		return nil
	case isWhiteout && (hidden == "" || hidden == "." || hidden == ".."):
		return errors.New("the whiteout names no file in its directory")
	case isWhiteout:
		delete(dir.children, hidden)
		return nil
	}

	n := e.inode
	switch old := dir.children[name].inode; {
	case e.kind == tar.TypeLink:
		if n, err = t.linkTarget(e.link); err != nil {
			return err
		}
		n.linked = true
		// A runtime sets the link's owner, which drops the file's capabilities.
		delete(n.xattrs, capability)
		n.update(e.attributes)
	case e.kind == tar.TypeDir && old != nil && old.kind == tar.TypeDir:
		n = old
		n.update(e.attributes)
	case e.kind == tar.TypeDir:
		n.children = map[string]child{}
	}
	dir.children[name] = child{n, t.layer}
	return nil
}

func (n *inode) update(a attributes) {
	if n.xattrs != nil {
		maps.Copy(n.xattrs, a.xattrs)
		a.xattrs = n.xattrs
	}
	n.attributes = a
}

// hideLower empties dir of what lower layers put there. The marker that asks
// for it may come after entries of its own layer, and those stay.
func (t *Tree) hideLower(dir *inode) {
	if dir.clearedIn == t.layer {
		return
	}
	dir.clearedIn = t.layer
	for name, c := range dir.children {
		if c.layer != t.layer {
			delete(dir.children, name)
		} else if c.kind == tar.TypeDir {
			t.hideLower(c.inode)
		}
	}
}

var errParentNotDir = errors.New("one of its parents is not a directory")

// makeParents returns the directory at parent, in which name will go, making
// it and those above it where they are missing.
func (t *Tree) makeParents(parent, name string, mtime int64) (*inode, error) {
	steps, err := t.resolve(parent)
	if err != nil {
		return nil, err
	}
	dir := t.root
	length := len(name)
	for _, s := range steps {
		if s.inode == nil {
			if err := t.budget.spendEntry(len(s.name)); err != nil {
				return nil, err
			}
			s.inode = newDir(attributes{mode: 0o755, mtime: mtime})
			if dir.mode&unix.S_ISGID != 0 {
				s.gid = dir.gid
			}
		}
		if s.kind != tar.TypeDir {
			return nil, errParentNotDir
		}
		dir.children[s.name] = child{s.inode, t.layer}
		dir = s.inode
		length += len(s.name) + 1
	}
	if len(name) > maxName || length > maxPath {
		return nil, errTooLong
	}
	return dir, nil
}

func (t *Tree) linkTarget(target string) (*inode, error) {
	parent, name := path.Split(target)
	steps, err := t.resolve(parent)
	if err != nil {
		return nil, err
	}
	n := t.lookup(steps, name)
	if n == nil || n.kind == tar.TypeDir {
		return nil, refuse("it is a hard link to %.200q, which is missing or a directory", target)
	}
	return n, nil
}
