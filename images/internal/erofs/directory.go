package erofs

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// direntBytes is the size of struct erofs_dirent.
const direntBytes = 12

// entry is a name in a directory.
type entry struct {
	name  string
	inode *inode
}

var fileTypes = map[uint16]byte{unix.S_IFREG: 1, unix.S_IFDIR: 2, unix.S_IFCHR: 3, unix.S_IFBLK: 4, unix.S_IFIFO: 5, unix.S_IFLNK: 7}

// encodeDirectory takes entries in the order of their names. Each block has as many as fit, and then their names.
func encodeDirectory(entries []entry) (data []byte) {
	for len(entries) > 0 {
		data = append(data, zeros[:-len(data)&(BlockBytes-1)]...)
		count := entriesInBlock(entries)
		nameOffset := count * direntBytes
		for _, e := range entries[:count] {
			data = binary.LittleEndian.AppendUint64(data, uint64(e.inode.offset/inodeAlignment))
			data = binary.LittleEndian.AppendUint16(data, uint16(nameOffset))
			data = append(data, fileTypes[e.inode.kind()], 0)
			nameOffset += len(e.name)
		}
		for _, e := range entries[:count] {
			data = append(data, e.name...)
		}
		entries = entries[count:]
	}
	return data
}

func entriesInBlock(entries []entry) int {
	size := 0
	for i, e := range entries {
		size += direntBytes + len(e.name)
		if size > BlockBytes {
			return i
		}
	}
	return len(entries)
}
