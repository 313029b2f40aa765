package packs

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/semaphore"

	"github.com/warren-sandbox/warren/images/internal/erofs"
)

const (
	blockBytes = erofs.BlockBytes
	// deviceAlignment is what virtio-pmem needs of a file's size.
	deviceAlignment = 2 << 20
	// An index is this line, the pool's key, and the hash and size of each content.
	indexHeader  = "warren pack index 1\n"
	contentBytes = sha256.Size + 8
	// maxContentBytes is above the size of any file in an image.
	maxContentBytes = 1 << 40
)

// Content stands for the bytes of a file that is not empty.
type Content struct {
	Sum  [sha256.Size]byte
	Size int64
}

// space is what the content takes of a pack.
func (c Content) space() int64 { return roundUp(c.Size, blockBytes) }

// AppendContents adds contents to data, in the form that [ParseContents] reads.
func AppendContents(data []byte, contents []Content) []byte {
	for _, c := range contents {
		data = append(data, c.Sum[:]...)
		data = binary.BigEndian.AppendUint64(data, uint64(c.Size))
	}
	return data
}

// ParseContents undoes [AppendContents].
func ParseContents(data []byte) ([]Content, error) {
	if len(data)%contentBytes != 0 {
		return nil, errors.New("the list of contents is cut short")
	}
	contents := make([]Content, len(data)/contentBytes)
	for i := range contents {
		c := data[i*contentBytes:]
		size := binary.BigEndian.Uint64(c[sha256.Size:])
		if size == 0 || size > maxContentBytes {
			return nil, fmt.Errorf("the list has a content of %d bytes", size)
		}
		contents[i] = Content{Sum: [sha256.Size]byte(c), Size: int64(size)}
	}
	return contents, nil
}

// Pool is the images that may point into the same packs.
type Pool struct {
	// Owner is the user whose machines may read the packs whole.
	Owner string
	// Source tells the owner's pools apart.
	Source string
}

// poolKey stands for a pool in an index. The zero key is a spool's.
type poolKey [sha256.Size]byte

// key is that of the packs that machines get.
func (p Pool) key() poolKey { return sha256.Sum256(fmt.Appendf(nil, "%q %q", p.Owner, p.Source)) }

// hiddenKey is that of the packs that no machine gets, which hold the files that a later layer replaced or deleted.
func (p Pool) hiddenKey() poolKey {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q hidden", p.Owner, p.Source))
}

// pack is what the store knows of one. Its contents are called entries by their positions.
type pack struct {
	// id is the SHA-256 of its index, in hex. A spool has none.
	id string
	// spool is the file of a pack that lasts only while it is claimed.
	spool *os.File
	// writing is held to write its files.
	writing *semaphore.Weighted

	// These are set once, under the store's lock. Until then it is only known that a root wants the pack.
	indexed  bool
	pool     poolKey
	contents []Content
	offsets  []int64
	bytes    int64

	// The store's lock guards these. users counts the roots and claims that use the pack, and refs those that use each entry.
	users int
	refs  []int32
	// relied says that it has been written, or that a root named it when the store was opened. remade is as [remadeSuffix] says.
	relied, remade bool
	// checked has the Unix time at which each entry last matched its hash, or zero.
	checked []uint32
	// shrunk says that an entry may have lost its last user since the last collection.
	shrunk bool
}

// place is an entry of a pack.
type place struct {
	*pack
	entry int
}

func (p place) content() Content { return p.contents[p.entry] }
func (p place) offset() int64    { return p.offsets[p.entry] }

// setIndex lays the contents out. The first block has the label, and the last is
// empty, since hypervisors look at both ends of a disk for the marks of other formats.
func (p *pack) setIndex(pool poolKey, contents []Content) {
	p.indexed, p.pool, p.contents = true, pool, contents
	p.offsets = make([]int64, len(contents))
	offset := int64(blockBytes)
	for i, c := range contents {
		p.offsets[i] = offset
		offset += c.space()
	}
	p.bytes = roundUp(offset+blockBytes, deviceAlignment)
	p.grow(len(contents))
}

func (p *pack) grow(entries int) {
	if more := entries - len(p.refs); more > 0 {
		p.refs = append(p.refs, make([]int32, more)...)
		p.checked = append(p.checked, make([]uint32, more)...)
	}
}

func encodeIndex(pool poolKey, contents []Content) []byte {
	return AppendContents(append([]byte(indexHeader), pool[:]...), contents)
}

// parseIndex reads the index of the pack with that id.
func parseIndex(id string, data []byte) (poolKey, []Content, error) {
	const start = len(indexHeader) + len(poolKey{})
	if idOf(data) != id || len(data) < start || string(data[:len(indexHeader)]) != indexHeader {
		return poolKey{}, nil, fmt.Errorf("the index of pack %.12s %w", id, ErrDamaged)
	}
	contents, err := ParseContents(data[start:])
	return poolKey(data[len(indexHeader):]), contents, err
}

func idOf(index []byte) string { return fmt.Sprintf("%x", sha256.Sum256(index)) }

func isID(name string) bool { return digest.SHA256.Validate(name) == nil }

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
