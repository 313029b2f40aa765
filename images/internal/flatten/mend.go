package flatten

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"os"
	"slices"
)

// The parts of ext4's layout that mending touches, as byte offsets. tar2ext4
// writes no checksums, and one inode table for all groups.
const (
	blockSize      = 4096
	blocksPerGroup = 8 * blockSize
	inodeSize      = 256
	rootInode      = 2
	lostInode      = 11

	superInodes     = 1024 + 0
	superFreeBlocks = 1024 + 12
	superFreeInodes = 1024 + 16

	groupTable       = blockSize
	groupSize        = 32
	groupBlockBitmap = 0
	groupInodeBitmap = 4
	groupInodeTable  = 8
	groupFreeBlocks  = 12
	groupFreeInodes  = 14
	groupDirs        = 16

	inodeLinks      = 26
	inodeFirstBlock = 60 // of the first extent
	inodeXattrBlock = 104

	dotDotLength = 12 + 4 // in a directory's first block
	lostLength   = 20     // of the directory entry that follows ".."

	xattrHeader = 32
	xattrEntry  = 16 // before the name
)

// disk mends a filesystem that tar2ext4 wrote. After an error it does nothing.
type disk struct {
	f   *os.File
	err error
}

// removeLostAndFound takes out the directory that tar2ext4 always adds. The
// image has none, and nothing repairs a read-only disk.
func (d *disk) removeLostAndFound() {
	root, lost := d.inode(rootInode), d.inode(lostInode)
	d.add(d.blockAt(root+inodeFirstBlock)+dotDotLength, 2, lostLength)
	d.add(root+inodeLinks, 2, -1)

	block := d.blockAt(lost+inodeFirstBlock) / blockSize
	group := groupTable + block/blocksPerGroup*groupSize
	d.clearBit(d.blockAt(group+groupBlockBitmap), block%blocksPerGroup)
	d.add(group+groupFreeBlocks, 2, 1)
	d.add(superFreeBlocks, 4, 1)

	d.write(lost, make([]byte, inodeSize))
	d.clearBit(d.blockAt(groupTable+groupInodeBitmap), lostInode-1)
	d.add(groupTable+groupFreeInodes, 2, 1)
	d.add(groupTable+groupDirs, 2, -1)
	d.add(superFreeInodes, 4, 1)
}

// sortXattrs puts each block of extended attributes in the order that Linux
// searches it in. In tar2ext4's order, some are listed but can't be read.
func (d *disk) sortXattrs() {
	table, count := d.inode(1), d.number(superInodes, 4)
	for at := table; at < table+count*inodeSize && d.err == nil; at += blockSize {
		for inode := range slices.Chunk(d.read(at, blockSize), inodeSize) {
			if block := binary.LittleEndian.Uint32(inode[inodeXattrBlock:]); block != 0 {
				d.sortXattrBlock(int64(block) * blockSize)
			}
		}
	}
}

func (d *disk) sortXattrBlock(at int64) {
	// An entry starts with its name's length and its namespace.
	var entries [][]byte
	for rest := d.read(at, blockSize)[xattrHeader:]; rest[0] != 0 || rest[1] != 0; {
		size := xattrEntry + (int(rest[0])+3)&^3
		entries = append(entries, rest[:size])
		rest = rest[size:]
	}
	slices.SortFunc(entries, func(a, b []byte) int {
		return cmp.Or(cmp.Compare(a[1], b[1]), cmp.Compare(a[0], b[0]), bytes.Compare(a[xattrEntry:], b[xattrEntry:]))
	})
	d.write(at+xattrHeader, slices.Concat(entries...))
}

func (d *disk) inode(number int64) int64 {
	return d.blockAt(groupTable+groupInodeTable) + (number-1)*inodeSize
}

// blockAt returns the offset of the block whose number is stored at at.
func (d *disk) blockAt(at int64) int64 { return d.number(at, 4) * blockSize }

func (d *disk) clearBit(bitmap, bit int64) {
	at := bitmap + bit/8
	d.write(at, []byte{d.read(at, 1)[0] &^ (1 << (bit % 8))})
}

func (d *disk) add(at int64, width int, delta int64) {
	d.write(at, binary.LittleEndian.AppendUint64(nil, uint64(d.number(at, width)+delta))[:width])
}

func (d *disk) number(at int64, width int) int64 {
	var b [8]byte
	copy(b[:], d.read(at, width))
	return int64(binary.LittleEndian.Uint64(b[:]))
}

func (d *disk) read(at int64, size int) []byte {
	b := make([]byte, size)
	if d.err == nil {
		_, d.err = d.f.ReadAt(b, at)
	}
	return b
}

func (d *disk) write(at int64, b []byte) {
	if d.err == nil {
		_, d.err = d.f.WriteAt(b, at)
	}
}
