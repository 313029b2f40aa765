package flatten

import (
	"archive/tar"
	"context"
	"errors"
	"io"

	"github.com/opencontainers/go-digest"
)

// keeper takes the content of a file that is not empty, and notes in its inode where that is.
type keeper func(n *inode, content io.Reader) error

// scan reads a layer.
func scan(ctx context.Context, layer Layer, budget *Budget, keep keeper) (*Listing, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	blob, err := layer.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	source := &meter{r: blob, count: func(int) error { return ctx.Err() }}
	plain, err := Decompress(source)
	if err != nil {
		return nil, corrupt(err, source)
	}
	defer plain.Close()
	algorithm := digest.Canonical
	if layer.DiffID != "" {
		algorithm = layer.DiffID.Algorithm()
	}
	hash := algorithm.Digester()
	l := &Listing{}
	stream := &meter{r: io.TeeReader(plain, hash.Hash()), count: func(n int) error {
		l.tarBytes += int64(n)
		return budget.spendBytes(&budget.tarBytes, int64(n))
	}}
	if err := l.readTar(ctx, stream, budget, keep); err != nil {
		return nil, corrupt(err, source)
	}
	// A source that checks its bytes does so at its end, which a decoder needn't reach.
	if _, err := io.Copy(io.Discard, source); err != nil {
		return nil, err
	}
	l.diffID = hash.Digest()
	return l, l.checkIs(layer)
}

func (l *Listing) readTar(ctx context.Context, stream io.Reader, budget *Budget, keep keeper) error {
	archive := tar.NewReader(stream)
	// Holes and runs of zeros yield much without a read of the source.
	content := &meter{r: archive, count: func(int) error { return ctx.Err() }}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		e, err := newEntry(header)
		if err != nil {
			return err
		}
		if err := budget.spendOn(e); err != nil {
			return err
		}
		if e.size > 0 {
			if err := keep(e.inode, content); err != nil {
				return err
			}
		}
		if header.Typeflag != tar.TypeXGlobalHeader {
			l.entries = append(l.entries, e)
		}
	}
	// The digest and the compressor's checksum cover what follows the last entry.
	_, err := io.Copy(io.Discard, stream)
	return err
}

// corrupt blames the layer for err, unless its source or this machine failed.
func corrupt(err error, source *meter) error {
	switch {
	case source.err != nil:
		return source.err
	case explained(err):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return refuse("truncated: it ends in the middle of its data")
	}
	return refuse("corrupt: %w", err)
}

// meter is a reader that count may stop. It remembers its failure, which the
// decoders above it may disguise.
type meter struct {
	r     io.Reader
	count func(n int) error
	err   error
}

func (m *meter) Read(p []byte) (int, error) {
	if m.err != nil {
		return 0, m.err
	}
	n, err := m.r.Read(p)
	m.err = m.count(n)
	if m.err != nil {
		return 0, m.err
	}
	if err != nil && err != io.EOF {
		m.err = err
	}
	return n, err
}
