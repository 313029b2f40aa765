package erofs

import (
	"encoding/binary"
	"math/bits"

	"golang.org/x/sys/unix"
)

const (
	// An inode's number is its offset in these units.
	inodeAlignment = 32
	inodeBytes     = 64
	chunkBytes     = 8

	// These make up i_format.
	extended     = 1
	layoutBlocks = 0 << 1
	layoutTail   = 2 << 1
	layoutChunks = 4 << 1
	// chunksHaveDevices is a bit of a file's chunk format.
	chunksHaveDevices = 0x20
)

// inode is a node with its place.
type inode struct {
	*Node
	// parent and entries are those of a directory.
	parent  *inode
	entries []entry
	links   uint32
	xattrs  []byte
	offset  int64
	// Of its data, tailBytes follow the inode, and the rest begin at block.
	dataBytes, tailBytes int
	block                uint32
}

// record is struct erofs_inode_extended. The compact form has no time of its own.
type record struct {
	Format, XattrCount, Mode uint16
	Size                     int64
	// Where is the first block, the device's number or the chunk format.
	Where, Serial, UID, GID uint32
	Seconds                 int64
	Nanoseconds, Links      uint32
}

// appendTo spells the fields out, since an image can have millions of inodes and reflection is slow.
func (r record) appendTo(b []byte) []byte {
	le := binary.LittleEndian
	for _, field := range [...]uint16{r.Format, r.XattrCount, r.Mode, 0} {
		b = le.AppendUint16(b, field)
	}
	b = le.AppendUint64(b, uint64(r.Size))
	for _, field := range [...]uint32{r.Where, r.Serial, r.UID, r.GID} {
		b = le.AppendUint32(b, field)
	}
	b = le.AppendUint64(b, uint64(r.Seconds))
	for _, field := range [...]uint32{r.Nanoseconds, r.Links, 0, 0, 0, 0} {
		b = le.AppendUint32(b, field)
	}
	return b
}

// appendChunk adds a struct erofs_inode_chunk_index, in which device 0 is the filesystem's own.
func appendChunk(b []byte, e Extent) []byte {
	b = binary.LittleEndian.AppendUint16(append(b, 0, 0), uint16(e.Device+1))
	return binary.LittleEndian.AppendUint32(b, e.Block)
}

func (n *Node) kind() uint16 { return n.Mode & unix.S_IFMT }

func (n *Node) hasContent() bool { return n.kind() == unix.S_IFREG && n.Size > 0 }

// data is what a directory or a link holds.
func (n *inode) data() []byte {
	switch n.kind() {
	case unix.S_IFDIR:
		return encodeDirectory(n.entries)
	case unix.S_IFLNK:
		return []byte(n.Target)
	}
	return nil
}

func (n *inode) ownBlocks() uint32 {
	return uint32(roundUp(int64(n.dataBytes-n.tailBytes), BlockBytes) / BlockBytes)
}

// recordBytes is the size of the inode and all that follows it.
func (n *inode) recordBytes() int {
	size := inodeBytes + len(n.xattrs)
	if n.hasContent() {
		return int(roundUp(int64(size), chunkBytes)) + chunkBytes
	}
	return size + n.tailBytes
}

func (n *inode) write(out *output, serial uint32) {
	r := record{
		Format: extended | layoutBlocks, XattrCount: xattrCount(n.xattrs), Mode: n.Mode, Size: int64(n.dataBytes), Where: n.block,
		Serial: serial, UID: n.UID, GID: n.GID, Seconds: n.Mtime / 1e9, Nanoseconds: uint32(n.Mtime % 1e9), Links: n.links,
	}
	switch {
	case n.hasContent():
		// The whole file is one chunk, whose size is a power of two.
		r.Format, r.Size = extended|layoutChunks, n.Size
		r.Where = chunksHaveDevices | uint32(bits.Len64(uint64(n.Size-1)/BlockBytes))
	case n.tailBytes > 0:
		r.Format = extended | layoutTail
	case n.kind() == unix.S_IFCHR, n.kind() == unix.S_IFBLK:
		r.Where = uint32(unix.Mkdev(n.Major, n.Minor))
	}
	out.bytes(r.appendTo(out.w.AvailableBuffer()))
	out.bytes(n.xattrs)
	if n.hasContent() {
		out.skipTo(roundUp(out.offset, chunkBytes))
		out.bytes(appendChunk(out.w.AvailableBuffer(), n.Content))
	}
	if n.tailBytes > 0 {
		out.bytes(n.data()[n.dataBytes-n.tailBytes:])
	}
}
