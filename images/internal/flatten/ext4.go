package flatten

import (
	"context"
	"errors"
	"io"
	"iter"
	"os"
	"path/filepath"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images/internal/space"
)

const (
	// alignment is what virtio-pmem needs of a file's size.
	alignment = 2 << 20
	// maxDiskSize leaves room above the limits for every file's last block and
	// inode. It is part of the layout, so changing it changes every root disk.
	maxDiskSize = 128 << 30
)

// writeExt4 writes a tree to f. It stores no data inline in inodes, because DAX maps only whole blocks.
func writeExt4(ctx context.Context, f *os.File, tree *Tree) (err error) {
	// tar2ext4 panics at shapes that it can't lay out. No image may end the node.
	defer func() {
		if p := recover(); p != nil {
			err = refuse("the image can't be stored as ext4: %v", p)
		}
	}()
	next, stop := iter.Pull2(tree.all())
	defer stop()
	in := &stream{ctx: ctx, next: next}
	file := &sparseFile{cowfs.SparseWriter{File: f}}
	out := struct {
		io.ReadSeeker
		io.Writer
	}{file, meteredDisk{ctx, file, space.Writer(file, filepath.Dir(f.Name()))}}
	if err := tar2ext4.ConvertTarToExt4(in, out, tar2ext4.MaximumDiskSize(maxDiskSize)); err != nil {
		if explained(err) {
			return err
		}
		return refuse("the image can't be stored as ext4: %w", err)
	}
	// tar2ext4 leaves the position at the filesystem's end.
	if err := f.Truncate((file.Offset + alignment - 1) &^ (alignment - 1)); err != nil {
		return err
	}
	d := &disk{f: f}
	if _, wanted := tree.root.children["lost+found"]; !wanted {
		d.removeLostAndFound()
	}
	if in.manyXattrs {
		d.sortXattrs()
	}
	return d.err
}

// sparseFile is a new file, for tar2ext4. Nothing may be written twice.
type sparseFile struct{ cowfs.SparseWriter }

func (s *sparseFile) Read(p []byte) (int, error) {
	n, err := s.File.ReadAt(p, s.Offset)
	s.Offset += int64(n)
	return n, err
}

func (s *sparseFile) Seek(offset int64, whence int) (int64, error) {
	if whence != io.SeekStart {
		return 0, errors.ErrUnsupported
	}
	s.Offset = offset
	return offset, nil
}
