// Package erofs writes the metadata of an EROFS filesystem whose regular files
// have their contents on other devices. Nothing is compressed, so Linux can map the files with DAX.
//
// Where an inode goes depends only on the tree, and not on where the contents are.
// An overlay's references to inodes therefore hold for every image of one tree.
//
// It is implementation, and no part of Warren's Go API.
package erofs

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
)

// BlockBytes is the filesystem's block size, and the alignment of every file's content.
const BlockBytes = 4096

// The superblock, and the table of devices that follows it.
const (
	superOffset = 1024
	superBytes  = 128
	slotBytes   = 128
	// MaxDevices is how many devices the table has room for.
	MaxDevices = 16
	// firstInode is the offset of the root directory, whose number must fit in 16 bits.
	firstInode = superOffset + superBytes + MaxDevices*slotBytes

	magic = 0xe0f5e1e2
	// compatMtime says that the time in an inode is that of its last modification.
	compatMtime         = 0x2
	incompatChunkedFile = 0x4
	incompatDeviceTable = 0x8
)

// Node is a file.
type Node struct {
	// Mode has the type and the permissions, as st_mode does.
	Mode     uint16
	UID, GID uint32
	// Mtime is in nanoseconds.
	Mtime int64
	// Xattrs holds values as getxattr returns them. The names are under "user." or "security.", or are those of ACLs.
	Xattrs map[string]string

	// Linked says that it may be in several directories.
	Linked bool

	// Size and Content are those of a regular file.
	Size    int64
	Content Extent
	// Target is that of a symbolic link.
	Target string
	// Major and Minor are those of a device.
	Major, Minor uint32
	// Children are those of a directory.
	Children map[string]*Node
}

// Extent is where a file's content begins.
type Extent struct {
	// Device is an index of [Filesystem.Devices].
	Device int
	Block  uint32
}

// Device holds the contents of files.
type Device struct {
	// Tag is up to 64 bytes that name it.
	Tag   string
	Bytes int64
}

// Filesystem is what [Filesystem.WriteTo] writes.
type Filesystem struct {
	// Label is up to 1,024 bytes that come first, and that the filesystem doesn't use.
	Label   []byte
	UUID    [16]byte
	Devices []Device
	Root    *Node
}

// superblock is struct erofs_super_block.
type superblock struct {
	Magic, Checksum, Compat uint32
	BlockBits, _            uint8
	RootNumber              uint16
	Inodes, _               uint64
	_, Blocks, _, _         uint32
	UUID, _                 [16]byte
	Incompat                uint32
	_, Devices, DeviceSlot  uint16
	_                       [38]byte
}

// slot is struct erofs_deviceslot.
type slot struct {
	Tag    [64]byte
	Blocks uint32
	_      [60]byte
}

// WriteTo writes the filesystem, which is a whole number of blocks.
func (f Filesystem) WriteTo(w io.Writer) (int64, error) {
	if len(f.Label) > superOffset || len(f.Devices) > MaxDevices {
		return 0, fs.ErrInvalid
	}
	l, err := layOut(f.Root)
	if err != nil {
		return 0, err
	}
	out := &output{w: bufio.NewWriterSize(w, 256<<10)}
	out.bytes(f.Label)
	out.skipTo(superOffset)
	out.value(superblock{
		Magic: magic, Compat: compatMtime, BlockBits: 12, RootNumber: firstInode / inodeAlignment,
		Inodes: uint64(len(l.inodes)), Blocks: l.blocks, UUID: f.UUID, Incompat: incompatChunkedFile | incompatDeviceTable,
		Devices: uint16(len(f.Devices)), DeviceSlot: (superOffset + superBytes) / slotBytes,
	})
	for _, device := range f.Devices {
		s := slot{Blocks: uint32(device.Bytes / BlockBytes)}
		copy(s.Tag[:], device.Tag)
		out.value(s)
	}
	for i, n := range l.inodes {
		out.skipTo(n.offset)
		n.write(out, uint32(i+1))
	}
	for _, n := range l.inodes {
		if n.ownBlocks() > 0 {
			out.skipTo(int64(n.block) * BlockBytes)
			out.bytes(n.data()[:n.dataBytes-n.tailBytes])
		}
	}
	out.skipTo(int64(l.blocks) * BlockBytes)
	return out.offset, out.w.Flush()
}

// Size returns the length of the filesystem that a file begins with.
func Size(r io.ReaderAt) (int64, error) {
	var super superblock
	if err := binary.Read(io.NewSectionReader(r, superOffset, superBytes), binary.LittleEndian, &super); err != nil {
		return 0, err
	}
	if super.Magic != magic {
		return 0, errors.New("it has no EROFS superblock")
	}
	return int64(super.Blocks) * BlockBytes, nil
}

// output counts what it writes. Its writer keeps the first error for Flush.
type output struct {
	w      *bufio.Writer
	offset int64
}

func (o *output) bytes(p []byte) {
	_, _ = o.w.Write(p)
	o.offset += int64(len(p))
}

func (o *output) value(v any) {
	_ = binary.Write(o.w, binary.LittleEndian, v)
	o.offset += int64(binary.Size(v))
}

var zeros [BlockBytes]byte

func (o *output) skipTo(offset int64) {
	for o.offset < offset {
		o.bytes(zeros[:min(offset-o.offset, BlockBytes)])
	}
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
