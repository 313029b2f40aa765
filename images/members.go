package images

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

// An image at the limit of layers takes about 2,000 members.
const (
	maxMembers         = 100_000
	maxMemberNameBytes = 16 << 20
)

// members reads an archive as a tar of its files and links, within bounds. containerd's
// importer has none: it holds every name in memory, and makes a file of every member.
// A sparse one comes out whole, so that whoever counts these bytes counts what is stored.
type members struct {
	in *tar.Reader
	// head precedes the left bytes of the current member, which padding follows.
	head          bytes.Buffer
	left, padding int64

	count, nameBytes int
	room             int64
}

func newMembers(archive io.Reader) *members {
	return &members{in: tar.NewReader(archive), room: maxPackedBytes}
}

func (m *members) Read(p []byte) (int, error) {
	for m.head.Len() == 0 && m.left == 0 {
		if err := m.advance(); err != nil {
			return 0, err
		}
	}
	if m.head.Len() > 0 {
		return m.head.Read(p)
	}
	n, err := m.in.Read(p)
	m.left -= int64(n)
	if m.left == 0 && errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

func (m *members) advance() error {
	const block = 512
	if m.padding > 0 {
		m.head.Write(make([]byte, m.padding))
		m.padding = 0
		return nil
	}
	h, err := m.in.Next()
	if err != nil {
		return err
	}
	m.count++
	m.nameBytes += len(h.Name) + len(h.Linkname)
	m.room -= max(h.Size, 0)
	switch {
	case m.count > maxMembers || m.nameBytes > maxMemberNameBytes:
		return warren.Errorf(warren.ErrInvalid,
			"the archive has more than the limit of %d members, or of %s of names; save one image alone",
			maxMembers, bytesize.Size(maxMemberNameBytes))
	case m.room < 0:
		return warren.Errorf(warren.ErrTooLarge, "the archive holds more than the limit of %s", bytesize.Size(maxPackedBytes))
	case h.Typeflag == tar.TypeReg:
		m.left, m.padding = h.Size, -h.Size&(block-1)
	case h.Typeflag != tar.TypeSymlink:
		return nil
	}
	header := &tar.Header{Typeflag: h.Typeflag, Name: h.Name, Linkname: h.Linkname, Size: m.left, Format: tar.FormatGNU}
	return tar.NewWriter(&m.head).WriteHeader(header)
}
