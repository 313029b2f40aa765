package replication

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/durable"
)

const (
	// A file is asked for batchChunks at a time, over up to that many streams at once.
	batchChunks = 64
	streams     = 4
	batchWait   = 2 * time.Minute
)

// ErrMismatch means that a sender's bytes are not those that it listed.
var ErrMismatch = errors.New("doesn't match its digest")

// Basis says where a node may have a file's content already.
type Basis struct {
	// Paths are of similar files, the likeliest first.
	Paths []string
	// Link allows one that is the same to be given another name, since neither is ever written.
	Link bool
}

// Fetch fills dir with a node's files of an item, and syncs them. What an earlier try left there is reused.
func (c *Transport) Fetch(ctx context.Context, node string, item Item, dir string, basis func(name string) Basis) error {
	files, err := peer.Call[[]file](ctx, c.cfg.Calls, node, callFiles, request{Item: item})
	if err != nil {
		return err
	}
	for _, f := range files {
		if !filepath.IsLocal(f.Name) {
			return fmt.Errorf("node %s offers a file outside its directory", node)
		}
		t := transfer{Transport: c, node: node, request: request{Item: item, Name: f.Name}, file: f, path: filepath.Join(dir, f.Name)}
		if err := os.MkdirAll(filepath.Dir(t.path), 0o700); err != nil {
			return err
		}
		if err := t.run(ctx, basis(f.Name)); err != nil {
			return fmt.Errorf("copy %s from node %s: %w", f.Name, node, err)
		}
		if err := durable.Sync(t.path); err != nil {
			return err
		}
		if err := durable.Sync(filepath.Dir(t.path)); err != nil {
			return err
		}
	}
	return durable.Sync(dir)
}

// transfer is the fetch of one file.
type transfer struct {
	*Transport
	node    string
	request request
	file    file
	path    string
	out     *os.File
	size    int64
	// missing has the offsets of each chunk that is yet to be written.
	missing map[[sha256.Size]byte][]int64
}

func (t *transfer) run(ctx context.Context, basis Basis) (err error) {
	var st unix.Stat_t
	if unix.Lstat(t.path, &st) == nil && st.Nlink > 1 {
		if sum, _ := t.cfg.Digests.Of(ctx, t.path); basis.Link && sum == t.file.Digest {
			return nil
		}
		// An earlier try linked it, so it must not be written.
		if err := os.Remove(t.path); err != nil {
			return err
		}
	}
	if basis.Link && t.link(ctx, basis.Paths) {
		return nil
	}
	listing, err := t.listing(ctx)
	if err != nil {
		return err
	}
	if t.out, err = os.OpenFile(t.path, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.out.Close()) }()
	if err := t.resume(ctx, listing); err != nil {
		return err
	}
	for _, path := range basis.Paths {
		if err := t.borrow(ctx, path); err != nil {
			return err
		}
	}
	if err := t.download(ctx); err != nil {
		return err
	}
	return t.out.Chmod(t.file.Mode)
}

// link gives the file's name to the first of the paths that has the same content, and reports whether there was one.
func (t *transfer) link(ctx context.Context, paths []string) bool {
	for _, path := range paths {
		sum, err := t.cfg.Digests.Of(ctx, path)
		if err != nil || sum != t.file.Digest {
			continue
		}
		if err := os.RemoveAll(t.path); err != nil {
			continue
		}
		if err := cowfs.Link(ctx, path, t.path); err == nil {
			return true
		}
	}
	return false
}

func (t *transfer) listing(ctx context.Context) (cowfs.Listing, error) {
	body, err := peer.Post(ctx, t.cfg.Calls, t.node, callList, t.request)
	if err != nil {
		return cowfs.Listing{}, err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	t.Received.Add(int64(len(data)))
	if err != nil {
		return cowfs.Listing{}, err
	}
	listing, err := cowfs.ParseListing(data)
	if err == nil && listing.Digest() != t.file.Digest {
		err = fmt.Errorf("its list of chunks %w", ErrMismatch)
	}
	return listing, err
}

// resume finds which chunks an earlier try didn't write.
func (t *transfer) resume(ctx context.Context, listing cowfs.Listing) error {
	t.size, t.missing = listing.Size, map[[sha256.Size]byte][]int64{}
	written, err := t.cfg.Digests.List(ctx, t.path)
	if err != nil {
		return err
	}
	have := map[cowfs.Chunk]bool{}
	for _, chunk := range written.Chunks {
		have[chunk] = true
	}
	for _, chunk := range listing.Chunks {
		if !have[chunk] {
			t.missing[chunk.Sum] = append(t.missing[chunk.Sum], chunk.Offset)
		}
	}
	return t.out.Truncate(t.size)
}

// borrow takes the missing chunks that another file has. One that can't be read is only a file less to take from.
func (t *transfer) borrow(ctx context.Context, path string) error {
	if len(t.missing) == 0 {
		return nil
	}
	listing, listErr := t.cfg.Digests.List(ctx, path)
	in, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer in.Close()
	buf := make([]byte, cowfs.ChunkBytes)
	for _, chunk := range listing.Chunks {
		offsets, data := t.missing[chunk.Sum], buf[:min(cowfs.ChunkBytes, listing.Size-chunk.Offset)]
		if len(offsets) == 0 || listErr != nil {
			continue
		} else if _, err := in.ReadAt(data, chunk.Offset); err != nil || sha256.Sum256(data) != chunk.Sum {
			continue
		}
		offsets = slices.DeleteFunc(offsets, func(offset int64) bool {
			shared := &unix.FileCloneRange{
				Src_fd:      int64(in.Fd()),
				Src_offset:  uint64(chunk.Offset),
				Src_length:  uint64(len(data)),
				Dest_offset: uint64(offset),
			}
			return unix.IoctlFileCloneRange(int(t.out.Fd()), shared) == nil
		})
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := t.write(data, offsets); err != nil {
			return err
		}
		delete(t.missing, chunk.Sum)
	}
	return nil
}

func (t *transfer) write(data []byte, offsets []int64) error {
	if err := t.cfg.Room(int64(len(data) * len(offsets))); err != nil {
		return err
	}
	for _, offset := range offsets {
		if _, err := t.out.WriteAt(data, offset); err != nil {
			return err
		}
	}
	return nil
}

func (t *transfer) download(ctx context.Context) error {
	var wanted []cowfs.Chunk
	for sum, offsets := range t.missing {
		wanted = append(wanted, cowfs.Chunk{Offset: offsets[0], Sum: sum})
	}
	slices.SortFunc(wanted, func(a, b cowfs.Chunk) int { return cmp.Compare(a.Offset, b.Offset) })
	batches, ctx := errgroup.WithContext(ctx)
	batches.SetLimit(streams)
	for batch := range slices.Chunk(wanted, batchChunks) {
		batches.Go(func() error { return t.downloadBatch(ctx, batch) })
	}
	return batches.Wait()
}

func (t *transfer) downloadBatch(ctx context.Context, batch []cowfs.Chunk) error {
	ctx, cancel := context.WithTimeout(ctx, batchWait)
	defer cancel()
	r := t.request
	for _, chunk := range batch {
		r.Offsets = append(r.Offsets, chunk.Offset)
	}
	body, err := peer.Post(ctx, t.cfg.Calls, t.node, callChunks, r)
	if err != nil {
		return err
	}
	defer body.Close()
	buf, plain := make([]byte, 2*cowfs.ChunkBytes), make([]byte, cowfs.ChunkBytes)
	for _, chunk := range batch {
		if _, err := io.ReadFull(body, buf[:4]); err != nil {
			return err
		}
		packed := buf[:min(int(binary.BigEndian.Uint32(buf)), len(buf))]
		if _, err := io.ReadFull(body, packed); err != nil {
			return err
		}
		t.Received.Add(int64(4 + len(packed)))
		data, err := t.decoder.DecodeAll(packed, plain[:0])
		if err != nil || sha256.Sum256(data) != chunk.Sum {
			return fmt.Errorf("the chunk at %d %w", chunk.Offset, ErrMismatch)
		}
		if err := t.write(data, t.missing[chunk.Sum]); err != nil {
			return err
		}
	}
	// Reaching the end keeps the connection for the next batch.
	_, err = io.Copy(io.Discard, body)
	return err
}
