package flatten

import (
	"archive/tar"
	"crypto/sha256"
	"math"
	"os"
	"path"
	"strings"
	"time"

	"github.com/warren-sandbox/warren/internal/bytesize"
)

// entry is a tar header that has been checked.
type entry struct {
	// name is clean and relative. It is "." for the root.
	name string
	*inode
}

// inode is a file, under however many names.
type inode struct {
	kind byte // a tar type flag
	attributes
	link         string
	major, minor uint32

	// A regular file's content is in a spool, or is known by its hash.
	spool        *os.File
	offset, size int64
	sum          [sha256.Size]byte

	children map[string]child
	// clearedIn is the last layer that hid all that lower ones put in this directory.
	clearedIn int
	// linked is set by a hard link. writtenAs is then the file's first name on
	// the root disk, once it has one.
	linked    bool
	writtenAs string
}

// attributes is what a later entry can change in a file that it doesn't replace.
type attributes struct {
	mode     uint16
	uid, gid uint32
	mtime    int64 // nanoseconds
	xattrs   map[string]string
}

// newEntry checks a tar header. It copies the strings that it keeps: the header's may be slices of a
// far larger PAX record, which the budget doesn't count.
func newEntry(h *tar.Header) (entry, error) {
	if h.Typeflag == tar.TypeXGlobalHeader {
		return entry{inode: &inode{}}, nil
	}
	name, ok := confine(h.Name)
	switch {
	case !ok:
		return entry{}, refuse("path %.200q escapes the image's root", h.Name)
	case len(name) > maxPath || len(h.Linkname) > maxPath:
		return entry{}, refuse("%.200q: its path or link target is longer than %d bytes", name, maxPath)
	case h.Uid < 0 || h.Uid >= math.MaxUint32 || h.Gid < 0 || h.Gid >= math.MaxUint32:
		return entry{}, refuse("%.200q: owner %d:%d is out of range", name, h.Uid, h.Gid)
	}
	n := &inode{kind: h.Typeflag, attributes: attributes{mode: uint16(h.Mode & 0o7777), uid: uint32(h.Uid), gid: uint32(h.Gid)}}
	// Like containerd, give the epoch to a time that Go can't set.
	if h.ModTime.After(time.Unix(0, 0)) && h.ModTime.Before(time.Unix(0, math.MaxInt64)) {
		n.mtime = h.ModTime.UnixNano()
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		if h.Size > maxFileSize {
			return entry{}, refuse("%.200q is larger than the limit of %s for one file", name, bytesize.Size(maxFileSize))
		}
		n.kind, n.size = tar.TypeReg, h.Size
	case tar.TypeLink:
		n.link, ok = confine(h.Linkname)
		if !ok {
			return entry{}, refuse("%.200q is a hard link to %.200q, which escapes the image's root", name, h.Linkname)
		}
	case tar.TypeSymlink:
		n.link = strings.Clone(h.Linkname)
		if n.link == "" {
			return entry{}, refuse("%.200q is a symbolic link with no target", name)
		}
	case tar.TypeChar, tar.TypeBlock:
		if h.Devmajor < 0 || h.Devmajor > maxMajor || h.Devminor < 0 || h.Devminor > maxMinor {
			return entry{}, refuse("%.200q: device number %d:%d is out of range", name, h.Devmajor, h.Devminor)
		}
		n.major, n.minor = uint32(h.Devmajor), uint32(h.Devminor)
	case tar.TypeDir, tar.TypeFifo:
	default:
		return entry{}, refuse("%.200q has the unknown tar type %q", name, h.Typeflag)
	}
	var err error
	if n.xattrs, err = readXattrs(h); err != nil {
		return entry{}, refuse("%.200q: %w", name, err)
	}
	return entry{name, n}, nil
}

// confine returns p relative to the root, or false if it climbs above it.
func confine(p string) (string, bool) {
	p = path.Clean(strings.TrimLeft(p, "/"))
	return strings.Clone(p), p != ".." && !strings.HasPrefix(p, "../")
}

func (e entry) metadataSize() int {
	const perXattr = 128 // about what a map spends on one
	size := len(e.name) + len(e.link)
	for name, value := range e.xattrs {
		size += len(name) + len(value) + perXattr
	}
	return size
}
