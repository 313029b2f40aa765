package cowfs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/flight"
)

const (
	// chunkBytes is part of every stored digest, so it never changes.
	chunkBytes = 256 << 10
	// maxKnown bounds the digests that are remembered.
	maxKnown = 1 << 16
)

// Digest names a file's content, whether its zeros are holes or data. It is the
// SHA-256 of the size and then, for each chunk that isn't all zeros, its offset
// and its own SHA-256. So a sparse file costs only its data.
func Digest(ctx context.Context, path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	sum.Write(binary.BigEndian.AppendUint64(nil, uint64(info.Size())))
	buf, zeros := make([]byte, chunkBytes), make([]byte, chunkBytes)
	for at := int64(0); at < info.Size(); at += chunkBytes {
		if ctx.Err() != nil {
			return "", context.Cause(ctx)
		}
		data, err := f.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil {
			return "", err
		}
		at = data - data%chunkBytes
		chunk := buf[:min(chunkBytes, info.Size()-at)]
		if _, err := f.ReadAt(chunk, at); err != nil {
			return "", err
		}
		if !bytes.Equal(chunk, zeros[:len(chunk)]) {
			own := sha256.Sum256(chunk)
			sum.Write(append(binary.BigEndian.AppendUint64(nil, uint64(at)), own[:]...))
		}
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), nil
}

// Digests remembers the [Digest] of each file, under all its names, until the
// file is written. The zero value is ready.
type Digests struct {
	reads flight.Group[string]

	mu    sync.Mutex
	known map[string]string
}

// Of returns a file's digest.
func (d *Digests) Of(ctx context.Context, path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	st := info.Sys().(*syscall.Stat_t)
	key := fmt.Sprint(st.Dev, st.Ino, st.Size, st.Mtim)
	d.mu.Lock()
	sum, ok := d.known[key]
	d.mu.Unlock()
	if ok {
		return sum, nil
	}
	read := func(ctx context.Context, _ func(string)) (string, error) { return Digest(ctx, path) }
	sum, err = d.reads.Do(ctx, key, nil, read)
	if errors.Is(err, os.ErrNotExist) {
		// The read that this joined was by a name that has gone.
		sum, err = read(ctx, nil)
	}
	if err != nil {
		return "", err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.known == nil || len(d.known) == maxKnown {
		d.known = map[string]string{}
	}
	d.known[key] = sum
	return sum, nil
}
