package flatten

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/opencontainers/go-digest"

	"github.com/warren-sandbox/warren/images/packs"
)

// listingHeader begins a stored listing. A gzipped gob of [storedListing] follows.
const listingHeader = "warren layer listing 1\n"

// Listing is all of a layer but the contents of its files.
type Listing struct {
	entries  []entry
	diffID   digest.Digest
	tarBytes int64
}

// List reads a layer, and gives add the content of each file that has one.
func List(
	ctx context.Context, layer Layer, budget *Budget, add func(content io.Reader, size int64) (packs.Content, error),
) (*Listing, error) {
	return scan(ctx, layer, budget, func(n *inode, r io.Reader) error {
		content, err := add(r, n.size)
		n.sum = content.Sum
		return err
	})
}

func (n *inode) content() packs.Content { return packs.Content{Sum: n.sum, Size: n.size} }

// Contents returns those of its files, in order.
func (l *Listing) Contents() []packs.Content {
	contents := make([]packs.Content, 0, len(l.entries))
	for _, e := range l.entries {
		if e.size > 0 {
			contents = append(contents, e.content())
		}
	}
	return contents
}

// Admit makes the checks of [List] on a listing that was stored.
func (l *Listing) Admit(layer Layer, budget *Budget) error {
	if err := l.checkIs(layer); err != nil {
		return err
	}
	for _, e := range l.entries {
		if err := budget.spendOn(e); err != nil {
			return err
		}
	}
	return budget.spendBytes(&budget.tarBytes, l.tarBytes)
}

func (l *Listing) checkIs(layer Layer) error {
	if layer.DiffID != "" && l.diffID != layer.DiffID {
		return refuse("corrupt: it unpacks to %s, but the image's config says %s", l.diffID, layer.DiffID)
	}
	return nil
}

type storedListing struct {
	DiffID   digest.Digest
	TarBytes int64
	Entries  []storedEntry
}

type storedEntry struct {
	Name, Link             string
	Kind                   byte
	Mode                   uint16
	UID, GID, Major, Minor uint32
	Mtime, Size            int64
	Sum                    []byte
	Xattrs                 map[string]string
}

// Bytes returns what [ParseListing] reads.
func (l *Listing) Bytes() ([]byte, error) {
	stored := storedListing{DiffID: l.diffID, TarBytes: l.tarBytes, Entries: make([]storedEntry, len(l.entries))}
	for i, e := range l.entries {
		stored.Entries[i] = storedEntry{
			Name: e.name, Link: e.link, Kind: e.kind, Mode: e.mode, UID: e.uid, GID: e.gid,
			Major: e.major, Minor: e.minor, Mtime: e.mtime, Size: e.size, Xattrs: e.xattrs,
		}
		if e.size > 0 {
			stored.Entries[i].Sum = e.sum[:]
		}
	}
	data := bytes.NewBufferString(listingHeader)
	compressor := gzip.NewWriter(data)
	if err := gob.NewEncoder(compressor).Encode(stored); err != nil {
		return nil, err
	}
	err := compressor.Close()
	return data.Bytes(), err
}

// ParseListing undoes [Listing.Bytes].
func ParseListing(data []byte) (*Listing, error) {
	stored, err := decodeListing(data)
	if err != nil {
		return nil, fmt.Errorf("the layer's listing is damaged: %w", err)
	}
	l := &Listing{diffID: stored.DiffID, tarBytes: stored.TarBytes, entries: make([]entry, len(stored.Entries))}
	for i, e := range stored.Entries {
		n := &inode{
			kind: e.Kind, link: e.Link, major: e.Major, minor: e.Minor, size: e.Size,
			attributes: attributes{mode: e.Mode, uid: e.UID, gid: e.GID, mtime: e.Mtime, xattrs: e.Xattrs},
		}
		if len(e.Sum) == sha256.Size {
			n.sum = [sha256.Size]byte(e.Sum)
		}
		l.entries[i] = entry{e.Name, n}
	}
	return l, nil
}

func decodeListing(data []byte) (stored storedListing, _ error) {
	data, ok := bytes.CutPrefix(data, []byte(listingHeader))
	if !ok {
		return stored, errors.New("it is of an unknown format")
	}
	plain, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return stored, err
	}
	if err := gob.NewDecoder(plain).Decode(&stored); err != nil {
		return stored, err
	}
	// The checksum comes last.
	_, err = io.Copy(io.Discard, plain)
	return stored, err
}
