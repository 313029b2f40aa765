package erofs

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// layout gives every inode its place. The inodes come first, and then the blocks of directories and long links.
type layout struct {
	inodes []*inode
	blocks uint32
}

// layOut keeps a directory's children together, so that listing it reads few blocks.
func layOut(root *Node) (layout, error) {
	top := &inode{Node: root}
	top.parent = top
	l := layout{inodes: []*inode{top}}
	linked := map[*Node]*inode{}
	for i := 0; i < len(l.inodes); i++ {
		dir := l.inodes[i]
		if dir.kind() != unix.S_IFDIR {
			continue
		}
		dir.entries = append(make([]entry, 0, 2+len(dir.Children)), entry{".", dir}, entry{"..", dir.parent})
		for name := range dir.Children {
			dir.entries = append(dir.entries, entry{name: name})
		}
		slices.SortFunc(dir.entries, func(a, b entry) int { return cmp.Compare(a.name, b.name) })
		for j, e := range dir.entries {
			if e.inode == nil {
				child := dir.Children[e.name]
				e.inode = linked[child]
				if e.inode == nil {
					e.inode = &inode{Node: child, parent: dir}
					l.inodes = append(l.inodes, e.inode)
				}
				if child.Linked {
					linked[child] = e.inode
				}
			}
			e.inode.links++
			dir.entries[j] = e
		}
	}
	return l, l.place()
}

func (l *layout) place() error {
	offset := int64(firstInode)
	for i, n := range l.inodes {
		var err error
		if n.xattrs, err = encodeXattrs(n.Xattrs); err != nil {
			return fmt.Errorf("a file's extended attributes %w", err)
		}
		n.dataBytes = len(n.data())
		room := BlockBytes
		if i == 0 {
			room -= firstInode
		}
		// The end of the data can follow its inode, if both fit in one block.
		if tail := n.dataBytes % BlockBytes; n.recordBytes()+tail <= room {
			n.tailBytes = tail
		}
		size := int64(n.recordBytes())
		if i > 0 && offset%BlockBytes+size > BlockBytes {
			offset = roundUp(offset, BlockBytes)
		}
		n.offset = offset
		offset = roundUp(offset+size, inodeAlignment)
	}
	l.blocks = uint32(roundUp(offset, BlockBytes) / BlockBytes)
	for _, n := range l.inodes {
		if n.ownBlocks() > 0 {
			n.block = l.blocks
			l.blocks += n.ownBlocks()
		}
	}
	return nil
}
