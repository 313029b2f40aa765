package cowfs

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const diffBuffer = 256 << 10

// Range is a run of bytes in a memory image.
type Range struct {
	Offset int64 `json:"offset"`
	Length int64 `json:"length"`
}

// Diff lists, in order, where a memory image differs from its base. Its file
// holds those ranges end to end. A page of zeros is in it like any other.
type Diff []Range

// Add extends the diff by a range that follows all others.
func (d *Diff) Add(offset, length int64) {
	if n := len(*d); n > 0 && (*d)[n-1].Offset+(*d)[n-1].Length == offset {
		(*d)[n-1].Length += length
		return
	}
	*d = append(*d, Range{offset, length})
}

// Bytes is the size of the diff's file.
func (d Diff) Bytes() (n int64) {
	for _, r := range d {
		n += r.Length
	}
	return n
}

// Write makes the diff's file, read-only, from an image. It doesn't sync.
func (d Diff) Write(ctx context.Context, path string, image io.ReaderAt) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	err = d.writeTo(ctx, f, image)
	return errors.Join(err, f.Close())
}

func (d Diff) writeTo(ctx context.Context, f *os.File, image io.ReaderAt) error {
	out := bufio.NewWriterSize(f, diffBuffer)
	err := d.each(ctx, func(p []byte, offset int64) error {
		if _, err := image.ReadAt(p, offset); err != nil {
			return err
		}
		_, err := out.Write(p)
		return err
	})
	if err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return f.Chmod(0o444)
}

// Lay writes the diff's file over an image that holds its base.
func (d Diff) Lay(ctx context.Context, path string, image io.WriterAt) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	in := bufio.NewReaderSize(f, diffBuffer)
	return d.each(ctx, func(p []byte, offset int64) error {
		if _, err := io.ReadFull(in, p); err != nil {
			return err
		}
		_, err := image.WriteAt(p, offset)
		return err
	})
}

// Merge makes dst a clone of base with the diff's file laid over it. It doesn't sync.
func (d Diff) Merge(ctx context.Context, base, path, dst string) error {
	return editClone(ctx, base, dst, func(merged *os.File) error { return d.Lay(ctx, path, merged) })
}

// MergeFrom is [Diff.Merge] with the diff's ranges taken straight from an image.
func (d Diff) MergeFrom(ctx context.Context, base string, image io.ReaderAt, dst string) error {
	return editClone(ctx, base, dst, func(merged *os.File) error {
		return d.each(ctx, func(p []byte, offset int64) error {
			if _, err := image.ReadAt(p, offset); err != nil {
				return err
			}
			_, err := merged.WriteAt(p, offset)
			return err
		})
	})
}

func editClone(ctx context.Context, src, dst string, edit func(*os.File) error) error {
	if err := Clone(ctx, src, dst); err != nil {
		return err
	}
	f, err := os.OpenFile(dst, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	err = edit(f)
	return errors.Join(err, f.Close())
}

// each passes move a buffer for every piece of the diff in turn.
func (d Diff) each(ctx context.Context, move func(p []byte, offset int64) error) error {
	buf := make([]byte, diffBuffer)
	for _, r := range d {
		for done := int64(0); done < r.Length; done += diffBuffer {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := move(buf[:min(r.Length-done, diffBuffer)], r.Offset+done); err != nil {
				return err
			}
		}
	}
	return nil
}

// HasHoles reports whether any of a file is a hole. A backup, or a filesystem
// that compresses, can make holes of zeros that were written.
func HasHoles(path string) (bool, error) {
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil || size == 0 {
		return false, err
	}
	hole, err := f.Seek(0, unix.SEEK_HOLE)
	return hole < size, err
}
