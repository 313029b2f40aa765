// Package replication copies immutable files between nodes, as compressed chunks that
// are verified on arrival. Zeros, and chunks that the receiver already has in any
// similar file, are not sent. A copy that is cut short goes on from where it got to.
//
// It is implementation, and no part of Warren's Go API.
package replication

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/cowfs"
)

// The calls that a sender answers.
const (
	callFiles  = "replication/1/files"
	callList   = "replication/1/list"
	callChunks = "replication/1/chunks"
)

// Item names a set of files that nodes hold.
type Item struct {
	Kind string `json:"kind"`
	ID   string `json:"id"`
	// Digest, if it is set, says which version.
	Digest string `json:"digest,omitempty"`
}

type file struct {
	Name   string      `json:"name"`
	Digest string      `json:"digest"`
	Mode   fs.FileMode `json:"mode"`
}

type request struct {
	Item    Item    `json:"item"`
	Name    string  `json:"name,omitempty"`
	Offsets []int64 `json:"offsets,omitempty"`
}

// Config is a node's side of replication.
type Config struct {
	Calls   http.RoundTripper
	Digests *cowfs.Digests
	// Offer returns an item's directory and the files in it, if the node has them whole.
	Offer func(context.Context, Item) (dir string, names []string, _ error)
	// Room refuses to write that many bytes, if it must.
	Room func(bytes int64) error
}

// Transport sends this node's files to the nodes that ask for them, and fetches theirs.
type Transport struct {
	cfg Config
	// Sent and Received count the bytes of chunks and their lists, as they cross the network.
	Sent, Received atomic.Int64
	encoder        *zstd.Encoder
	decoder        *zstd.Decoder
}

// New returns a transport.
func New(cfg Config) (*Transport, error) {
	encoder, encodeErr := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
		zstd.WithWindowSize(cowfs.ChunkBytes), zstd.WithEncoderConcurrency(streams))
	decoder, decodeErr := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(2*cowfs.ChunkBytes))
	return &Transport{cfg: cfg, encoder: encoder, decoder: decoder}, errors.Join(encodeErr, decodeErr)
}

// Handlers answers other nodes' fetches, by the name of each call.
func (c *Transport) Handlers() map[string]http.Handler {
	return map[string]http.Handler{
		callFiles:  peer.Handler(c.files),
		callList:   peer.StreamHandler(c.list),
		callChunks: peer.StreamHandler(c.chunks),
	}
}

func (c *Transport) files(ctx context.Context, r request) (files []file, err error) {
	dir, names, err := c.cfg.Offer(ctx, r.Item)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		info, statErr := os.Stat(filepath.Join(dir, name))
		sum, err := c.cfg.Digests.Of(ctx, filepath.Join(dir, name))
		if err := cmp.Or(statErr, err); err != nil {
			return nil, err
		}
		files = append(files, file{name, sum, info.Mode().Perm()})
	}
	return files, nil
}

func (c *Transport) path(ctx context.Context, r request) (string, error) {
	dir, names, err := c.cfg.Offer(ctx, r.Item)
	if err == nil && !slices.Contains(names, r.Name) {
		err = warren.Errorf(warren.ErrNotFound, "it has no file %q", r.Name)
	}
	return filepath.Join(dir, r.Name), err
}

func (c *Transport) list(ctx context.Context, r request, w io.Writer) error {
	path, err := c.path(ctx, r)
	if err != nil {
		return err
	}
	listing, err := c.cfg.Digests.List(ctx, path)
	if err != nil {
		return err
	}
	return c.send(w, listing.Bytes())
}

// chunks sends each chunk compressed, after that length in four bytes.
func (c *Transport) chunks(ctx context.Context, r request, w io.Writer) error {
	path, err := c.path(ctx, r)
	if err != nil {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	plain, frame := make([]byte, cowfs.ChunkBytes), make([]byte, 4)
	for _, offset := range r.Offsets {
		n, err := f.ReadAt(plain, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		frame = c.encoder.EncodeAll(plain[:n], frame[:4])
		binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
		if err := c.send(w, frame); err != nil {
			return err
		}
	}
	return nil
}

func (c *Transport) send(w io.Writer, data []byte) error {
	n, err := w.Write(data)
	c.Sent.Add(int64(n))
	return err
}
