package cowfs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// holeStep is the size of the pieces in which zeros are looked for.
const holeStep = 64 << 10

// SparseWriter writes over a hole in a file, and leaves it where it is given long runs of zeros. The caller sets the file's size.
type SparseWriter struct {
	File   *os.File
	Offset int64
}

func (s *SparseWriter) Write(p []byte) (int, error) {
	written := 0
	flush := func(end int) error {
		_, err := s.File.WriteAt(p[written:end], s.Offset+int64(written))
		return err
	}
	for i := 0; i+holeStep <= len(p); i += holeStep {
		if piece := p[i : i+holeStep]; piece[0] == 0 && bytes.Equal(piece[1:], piece[:holeStep-1]) {
			if err := flush(i); err != nil {
				return written, err
			}
			written = i + holeStep
		}
	}
	if err := flush(len(p)); err != nil {
		return written, err
	}
	s.Offset += int64(len(p))
	return len(p), nil
}

// CopyRange copies part of a file over a hole in another on the same filesystem. Holes stay holes,
// and the two share their blocks where the filesystem can. It depends on neither file's position.
func CopyRange(ctx context.Context, dst *os.File, to int64, src *os.File, from, length int64) error {
	shift, end := to-from, from+length
	info, err := src.Stat()
	if err != nil {
		return err
	}
	// What is past its end would look like a hole.
	if info.Size() < end && length > 0 {
		return &os.PathError{Op: "copy from", Path: src.Name(), Err: io.ErrUnexpectedEOF}
	}
	for from < end {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		start, err := src.Seek(from, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= end {
			return nil
		}
		if err != nil {
			return err
		}
		hole, err := src.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		// The call moves both offsets on.
		from, to = start, start+shift
		n, err := unix.CopyFileRange(int(src.Fd()), &from, int(dst.Fd()), &to, int(min(hole-start, end-start, copyStep)), 0)
		if err == nil && n == 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			return &os.PathError{Op: "copy to", Path: dst.Name(), Err: err}
		}
	}
	return nil
}

// DataRanges returns, in order, where a file is not a hole. Each range is widened to multiples of unit, a power of two.
func DataRanges(path string, unit int64) (ranges []Range, _ error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	for at := int64(0); ; {
		start, err := f.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return ranges, nil
		}
		if err != nil {
			return nil, err
		}
		end, err := f.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return nil, err
		}
		start &^= unit - 1
		at = (end + unit - 1) &^ (unit - 1)
		ranges = append(ranges, Range{start, at - start})
	}
}
