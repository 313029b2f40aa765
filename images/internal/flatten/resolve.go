package flatten

import (
	"archive/tar"
	"errors"
	"fmt"
	"strings"
)

var errTooLong = errors.New("its name or path is too long for Linux")

// step is one component of a path without symbolic links. Its inode is nil if
// nothing has that name yet.
type step struct {
	name string
	*inode
}

// resolve follows the symbolic links in p as the guest would: an absolute
// target starts at the image's root, and ".." stops there.
func (t *Tree) resolve(p string) ([]step, error) {
	steps := make([]step, 0, 16)
	for links := 0; p != ""; {
		var name string
		name, p, _ = strings.Cut(p, "/")
		switch {
		case name == "" || name == ".":
			continue
		case name == "..":
			steps = steps[:max(len(steps)-1, 0)]
			continue
		case len(name) > maxName:
			return nil, errTooLong
		case len(steps) == maxDepth:
			return nil, fmt.Errorf("it is more than %d directories deep", maxDepth)
		}
		n := t.lookup(steps, name)
		if n == nil || n.kind != tar.TypeSymlink {
			steps = append(steps, step{name, n})
			continue
		}
		links++
		if links > maxSymlinks {
			return nil, errors.New("its parents are a loop of symbolic links")
		}
		if err := t.budget.spendSteps(strings.Count(n.link, "/") + 1); err != nil {
			return nil, err
		}
		if n.link[0] == '/' {
			steps = steps[:0]
		}
		p = n.link + "/" + p
	}
	// A name may be a slice of a long string made above, and the tree keeps it.
	for i := range steps {
		steps[i].name = strings.Clone(steps[i].name)
	}
	return steps, nil
}

// lookup returns what is called name at the end of steps, or nil.
func (t *Tree) lookup(steps []step, name string) *inode {
	dir := t.root
	if len(steps) > 0 {
		dir = steps[len(steps)-1].inode
	}
	if dir == nil {
		return nil
	}
	return dir.children[name].inode
}
