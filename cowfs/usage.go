package cowfs

import (
	"cmp"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Usage is the space that a file or a directory takes.
type Usage struct {
	// Bytes counts each of its blocks once, and Shared those that another holds too.
	Bytes, Shared int64
}

// Allocated returns the bytes that a copy of a file, or of each file under a
// directory, would take. What can't be read counts for nothing.
func Allocated(path string) (bytes int64) {
	eachFile(path, func(_ string, st *syscall.Stat_t) { bytes += st.Blocks * 512 })
	return bytes
}

// Measure returns the usage of each path, and the bytes that they take together.
// It sees blocks shared by hard links and by reflinks.
func Measure(paths []string) (each []Usage, together int64) {
	var edges []edge
	seen := map[uint64][]span{}
	for holder, path := range paths {
		eachFile(path, func(path string, st *syscall.Stat_t) {
			if seen[st.Ino] == nil {
				seen[st.Ino] = spansOf(path, st)
			}
			for _, s := range seen[st.Ino] {
				edges = append(edges, edge{s.space, s.start, holder, 1}, edge{s.space, s.start + s.length, holder, -1})
			}
		})
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Or(cmp.Compare(a.space, b.space), cmp.Compare(a.at, b.at)) })

	each = make([]Usage, len(paths))
	holders := map[int]int{}
	for i, e := range edges {
		if len(holders) > 0 && e.at > edges[i-1].at {
			length := e.at - edges[i-1].at
			together += length
			for holder := range holders {
				each[holder].Bytes += length
				if len(holders) > 1 {
					each[holder].Shared += length
				}
			}
		}
		holders[e.holder] += e.change
		if holders[e.holder] == 0 {
			delete(holders, e.holder)
		}
	}
	return each, together
}

// span is a run of blocks. Those that are reflinked are in space 0, at their place
// on the device. The rest of a file's are counted in a space named by its inode.
type span struct {
	space         uint64
	start, length int64
}

// edge is where one of a holder's spans begins or ends.
type edge struct {
	space          uint64
	at             int64
	holder, change int
}

func eachFile(root string, visit func(string, *syscall.Stat_t)) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				visit(path, info.Sys().(*syscall.Stat_t))
			}
		}
		return nil
	})
}

// fiemap is the kernel's struct fiemap, with room for its answer.
type fiemap struct {
	start, length           uint64
	flags, mapped, count, _ uint32
	extents                 [256]struct {
		logical, physical, length uint64
		_                         [2]uint64
		flags                     uint32
		_                         [3]uint32
	}
}

const (
	ioctlFiemap  = 0xc020660b
	extentShared = 0x2000
)

func spansOf(path string, st *syscall.Stat_t) (spans []span) {
	own := st.Blocks * 512
	if f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0); err == nil {
		defer f.Close()
		m := new(fiemap)
		for {
			m.length = math.MaxInt64 - m.start
			m.count = uint32(len(m.extents))
			if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), ioctlFiemap, uintptr(unsafe.Pointer(m))); errno != 0 || m.mapped == 0 {
				break
			}
			for _, e := range m.extents[:m.mapped] {
				m.start = e.logical + e.length
				if e.flags&extentShared != 0 {
					spans = append(spans, span{0, int64(e.physical), int64(e.length)})
					own -= int64(e.length)
				}
			}
		}
	}
	return append(spans, span{st.Ino, 0, max(own, 0)})
}
