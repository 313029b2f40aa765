package flatten

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"github.com/opencontainers/go-digest"

	"github.com/warren-sandbox/warren/images/internal/space"
)

// scan is what one pass over a layer leaves.
type scan struct {
	entries []entry
	// spool holds the contents of the layer's files, end to end.
	spool *os.File
}

func (s *scan) close() {
	if s.spool != nil {
		_ = s.spool.Close()
	}
}

func (s *scan) read(ctx context.Context, layer Layer, dir string, budget *budget) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	blob, err := layer.Open(ctx)
	if err != nil {
		return err
	}
	defer blob.Close()
	if s.spool, err = os.CreateTemp(dir, ".spool-*"); err != nil {
		return err
	}
	if err := os.Remove(s.spool.Name()); err != nil {
		return err
	}

	source := &meter{r: blob, count: func(int) error { return ctx.Err() }}
	plain, err := Decompress(source)
	if err != nil {
		return corrupt(err, source)
	}
	defer plain.Close()
	algorithm := digest.Canonical
	if layer.DiffID != "" {
		algorithm = layer.DiffID.Algorithm()
	}
	hash := algorithm.Digester()
	stream := &meter{r: io.TeeReader(plain, hash.Hash()), count: func(n int) error {
		return budget.spendBytes(&budget.tarBytes, int64(n))
	}}
	if err := s.readTar(ctx, stream, dir, budget); err != nil {
		return corrupt(err, source)
	}
	if layer.DiffID != "" && hash.Digest() != layer.DiffID {
		return refuse("corrupt: it unpacks to %s, but the image's config says %s", hash.Digest(), layer.DiffID)
	}
	return nil
}

func (s *scan) readTar(ctx context.Context, stream io.Reader, dir string, budget *budget) error {
	file := &sparseFile{f: s.spool}
	spool := bufio.NewWriterSize(space.Writer(file, dir), bufferSize)
	archive := tar.NewReader(stream)
	// Holes and runs of zeros yield much without a read of the source.
	content := &meter{r: archive, count: func(int) error { return ctx.Err() }}
	var offset int64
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
		if err := budget.spendEntry(e.metadataSize()); err != nil {
			return err
		}
		if e.size > 0 {
			if err := budget.spendBytes(&budget.fileBytes, e.size); err != nil {
				return err
			}
			if err := budget.reportFiles(ctx); err != nil {
				return err
			}
			if _, err := spool.ReadFrom(content); err != nil {
				return err
			}
			e.spool, e.offset = s.spool, offset
			offset += e.size
		}
		if header.Typeflag != tar.TypeXGlobalHeader {
			s.entries = append(s.entries, e)
		}
	}
	// The digest and the compressor's checksum cover what follows the last entry.
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return err
	}
	if err := spool.Flush(); err != nil {
		return err
	}
	return s.spool.Truncate(offset)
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
