package flatten

import (
	"bufio"
	"context"
	"io"
	"os"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/internal/space"
)

// spool is a file with no name that holds the contents of one layer's files, end to end, until they are written as ext4.
type spool struct{ file *os.File }

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

func (s *spool) read(ctx context.Context, layer Layer, dir string, budget *Budget) (_ *Listing, err error) {
	if s.file, err = os.CreateTemp(dir, ".spool-*"); err != nil {
		return nil, err
	}
	if err := os.Remove(s.file.Name()); err != nil {
		return nil, err
	}
	out := bufio.NewWriterSize(space.Writer(&cowfs.SparseWriter{File: s.file}, dir), bufferSize)
	var end int64
	listing, err := scan(ctx, layer, budget, func(n *inode, content io.Reader) error {
		if err := budget.reportFiles(ctx); err != nil {
			return err
		}
		n.spool, n.offset = s.file, end
		end += n.size
		_, err := out.ReadFrom(content)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := out.Flush(); err != nil {
		return nil, err
	}
	return listing, s.file.Truncate(end)
}
