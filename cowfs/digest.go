package cowfs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/flight"
)

const (
	// ChunkBytes is part of every stored digest, so it never changes.
	ChunkBytes = 256 << 10
	// maxKnown bounds the digests that are remembered, and maxListed their chunks.
	maxKnown  = 1 << 16
	maxListed = 1 << 19
)

// Listing is a file's size, and its chunks that aren't all zeros, in order.
type Listing struct {
	Size   int64
	Chunks []Chunk
}

// Chunk is [ChunkBytes] of a file, or its end.
type Chunk struct {
	Offset int64
	Sum    [sha256.Size]byte
}

// Bytes is the listing as its digest covers it.
func (l Listing) Bytes() []byte {
	data := binary.BigEndian.AppendUint64(nil, uint64(l.Size))
	for _, c := range l.Chunks {
		data = append(binary.BigEndian.AppendUint64(data, uint64(c.Offset)), c.Sum[:]...)
	}
	return data
}

// Digest is that of the file.
func (l Listing) Digest() string { return fmt.Sprintf("%x", sha256.Sum256(l.Bytes())) }

// ParseListing undoes [Listing.Bytes].
func ParseListing(data []byte) (l Listing, err error) {
	const entryBytes = 8 + sha256.Size
	if len(data)%entryBytes != 8 {
		return l, errors.New("the list of chunks is cut short")
	}
	l.Size = int64(binary.BigEndian.Uint64(data))
	if l.Size < 0 {
		return l, errors.New("the file's size is negative")
	}
	last := int64(-1)
	for entry := range slices.Chunk(data[8:], entryBytes) {
		c := Chunk{int64(binary.BigEndian.Uint64(entry)), [sha256.Size]byte(entry[8:])}
		if c.Offset <= last || c.Offset >= l.Size || c.Offset%ChunkBytes != 0 {
			return l, errors.New("a chunk is out of place, or outside its file")
		}
		l.Chunks = append(l.Chunks, c)
		last = c.Offset
	}
	return l, nil
}

// Digest names a file's content, whether its zeros are holes or data. It is the
// SHA-256 of the size and then, for each chunk that isn't all zeros, its offset
// and its own SHA-256. So a sparse file costs only its data.
func Digest(ctx context.Context, path string) (string, error) {
	l, err := list(ctx, path)
	if err != nil {
		return "", err
	}
	return l.Digest(), nil
}

func list(ctx context.Context, path string) (l Listing, err error) {
	f, err := os.Open(path)
	if err != nil {
		return l, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return l, err
	}
	l.Size = info.Size()
	buf, zeros := make([]byte, ChunkBytes), make([]byte, ChunkBytes)
	for at := int64(0); at < l.Size; at += ChunkBytes {
		if ctx.Err() != nil {
			return l, context.Cause(ctx)
		}
		data, err := f.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		if err != nil {
			return l, err
		}
		at = data - data%ChunkBytes
		chunk := buf[:min(ChunkBytes, l.Size-at)]
		if _, err := f.ReadAt(chunk, at); err != nil {
			return l, err
		}
		if !bytes.Equal(chunk, zeros[:len(chunk)]) {
			l.Chunks = append(l.Chunks, Chunk{at, sha256.Sum256(chunk)})
		}
	}
	return l, nil
}

// Digests remembers the [Digest] of each file, under all its names, until the
// file is written. The zero value is ready.
type Digests struct {
	reads flight.Group[reading]
	mu    sync.Mutex
	known map[string]reading
	// listed counts the chunks in known.
	listed int
}

// reading is what was found in a file, and when. Its listing may have been forgotten.
type reading struct {
	sum     string
	listing *Listing
	at      time.Time
}

// Of returns a file's digest.
func (d *Digests) Of(ctx context.Context, path string) (string, error) {
	r, err := d.read(ctx, path, func(reading) bool { return true })
	return r.sum, err
}

// Since is [Digests.Of] from a read no older than that, for a disk can rot unseen.
func (d *Digests) Since(ctx context.Context, path string, oldest time.Time) (string, error) {
	r, err := d.read(ctx, path, func(r reading) bool { return r.at.After(oldest) })
	return r.sum, err
}

// List returns a file's chunks, which must not be edited.
func (d *Digests) List(ctx context.Context, path string) (Listing, error) {
	r, err := d.read(ctx, path, func(r reading) bool { return r.listing != nil })
	if err != nil {
		return Listing{}, err
	}
	return *r.listing, nil
}

func (d *Digests) read(ctx context.Context, path string, suffices func(reading) bool) (reading, error) {
	info, err := os.Stat(path)
	if err != nil {
		return reading{}, err
	}
	st := info.Sys().(*syscall.Stat_t)
	key := fmt.Sprint(st.Dev, st.Ino, st.Size, st.Mtim)
	d.mu.Lock()
	r, ok := d.known[key]
	d.mu.Unlock()
	if ok && suffices(r) {
		return r, nil
	}
	read := func(ctx context.Context, _ func(string)) (reading, error) {
		l, err := list(ctx, path)
		return reading{l.Digest(), &l, time.Now()}, err
	}
	r, err = d.reads.Do(ctx, key, nil, read)
	if errors.Is(err, os.ErrNotExist) {
		// The read that this joined was by a name that has gone.
		r, err = read(ctx, nil)
	}
	if err != nil {
		return reading{}, err
	}
	d.remember(key, r)
	return r, nil
}

func (d *Digests) remember(key string, r reading) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.known == nil || len(d.known) == maxKnown {
		d.known = map[string]reading{}
		d.listed = 0
	}
	d.listed += len(r.listing.Chunks)
	if d.listed > maxListed {
		for key, old := range d.known {
			d.known[key] = reading{sum: old.sum, at: old.at}
		}
		d.listed = len(r.listing.Chunks)
	}
	d.known[key] = r
}
