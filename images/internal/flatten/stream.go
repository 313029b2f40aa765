package flatten

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"iter"
	"maps"
	"slices"
	"time"
)

const tarBlock = 512

// stream reads a tree as the tar that tar2ext4 wants: parents first, and each
// name once. File contents go from the spool straight to the reader's buffer.
type stream struct {
	ctx     context.Context
	next    func() (string, *inode, bool)
	header  bytes.Buffer
	content *io.SectionReader
	padding int
	// manyXattrs is set once a file with several extended attributes has passed.
	manyXattrs bool
}

func (s *stream) Read(p []byte) (int, error) {
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	for s.header.Len() == 0 {
		if s.content != nil {
			if n, err := s.content.Read(p); n > 0 || err != io.EOF {
				return n, err
			}
			s.content = nil
		}
		if err := s.advance(); err != nil {
			return 0, err
		}
	}
	return s.header.Read(p)
}

// advance queues the last file's padding and the next file.
func (s *stream) advance() error {
	s.header.Write(make([]byte, s.padding))
	s.padding = 0
	name, n, ok := s.next()
	if !ok {
		if s.header.Len() > 0 {
			return nil
		}
		return io.EOF
	}
	if n.writtenAs != "" {
		link := &tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: n.writtenAs, Format: tar.FormatPAX}
		return tar.NewWriter(&s.header).WriteHeader(link)
	}
	if n.linked {
		n.writtenAs = name
	}
	if n.size > 0 {
		s.content = io.NewSectionReader(n.spool, n.offset, n.size)
		s.padding = int(-n.size & (tarBlock - 1))
	}
	s.manyXattrs = s.manyXattrs || len(n.xattrs) > 1
	mtime := diskTime(n.mtime)
	return tar.NewWriter(&s.header).WriteHeader(&tar.Header{
		Typeflag: n.kind, Name: name, Linkname: n.link, Size: n.size,
		Mode: int64(n.mode), Uid: int(n.uid), Gid: int(n.gid),
		ModTime: mtime, AccessTime: mtime, ChangeTime: mtime,
		Devmajor: int64(n.major), Devminor: int64(n.minor),
		PAXRecords: ext4Xattrs(n), Format: tar.FormatPAX,
	})
}

// diskTime returns what to tell tar2ext4 so that Linux reads back nanos. Linux
// takes the low 32 bits of the seconds as signed, and tar2ext4 as unsigned.
func diskTime(nanos int64) time.Time {
	seconds := nanos / 1e9
	if int32(seconds) < 0 {
		seconds += 1 << 32
	}
	return time.Unix(seconds, nanos%1e9)
}

// all yields every name below the root, in a fixed order.
func (t *Tree) all() iter.Seq2[string, *inode] {
	return func(yield func(string, *inode) bool) { t.root.walk("", yield) }
}

func (n *inode) walk(prefix string, yield func(string, *inode) bool) bool {
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		c := n.children[name]
		if !yield(prefix+name, c.inode) {
			return false
		}
		if c.kind == tar.TypeDir && !c.walk(prefix+name+"/", yield) {
			return false
		}
	}
	return true
}
