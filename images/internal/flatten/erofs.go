package flatten

import (
	"archive/tar"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/images/internal/erofs"
	"github.com/warren-sandbox/warren/images/packs"
)

var fileTypes = map[byte]uint16{
	tar.TypeReg: unix.S_IFREG, tar.TypeDir: unix.S_IFDIR, tar.TypeSymlink: unix.S_IFLNK,
	tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK, tar.TypeFifo: unix.S_IFIFO,
}

// Contents returns those that the tree's files have.
func (t *Tree) Contents() map[packs.Content]bool {
	contents := make(map[packs.Content]bool, t.budget.entries.Load())
	t.root.addContents(contents)
	return contents
}

func (n *inode) addContents(contents map[packs.Content]bool) {
	if n.size > 0 {
		contents[n.content()] = true
	}
	for _, c := range n.children {
		c.addContents(contents)
	}
}

// EROFS returns the tree's root directory. extent says where each of its contents is.
func (t *Tree) EROFS(extent func(packs.Content) erofs.Extent) *erofs.Node {
	return converter{extent, map[*inode]*erofs.Node{}}.convert(t.root)
}

type converter struct {
	extent func(packs.Content) erofs.Extent
	// linked has the files that may have several names.
	linked map[*inode]*erofs.Node
}

func (c converter) convert(n *inode) *erofs.Node {
	if node := c.linked[n]; node != nil {
		return node
	}
	node := &erofs.Node{
		Mode: fileTypes[n.kind] | n.mode, UID: n.uid, GID: n.gid, Mtime: n.mtime, Xattrs: n.allowedXattrs(),
		Size: n.size, Major: n.major, Minor: n.minor, Linked: n.linked,
	}
	switch {
	case n.size > 0:
		node.Content = c.extent(n.content())
	case n.kind == tar.TypeSymlink:
		// Linux gives every link this mode.
		node.Mode, node.Target = unix.S_IFLNK|0o777, n.link
	case n.kind == tar.TypeDir:
		node.Children = make(map[string]*erofs.Node, len(n.children))
		for name, child := range n.children {
			node.Children[name] = c.convert(child.inode)
		}
	}
	if n.linked {
		c.linked[n] = node
	}
	return node
}
