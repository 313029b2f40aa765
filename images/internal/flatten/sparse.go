package flatten

import (
	"bytes"
	"errors"
	"io"
	"os"
)

// holeStep is the size of the pieces in which zeros are looked for.
const holeStep = 64 << 10

// sparseFile writes to a new file, leaving holes where it is given long runs of
// zeros. Nothing may be written twice, and the caller sets the final size.
type sparseFile struct {
	f   *os.File
	pos int64
}

func (s *sparseFile) Write(p []byte) (int, error) {
	written := 0
	flush := func(end int) error {
		_, err := s.f.WriteAt(p[written:end], s.pos+int64(written))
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
	s.pos += int64(len(p))
	return len(p), nil
}

func (s *sparseFile) Read(p []byte) (int, error) {
	n, err := s.f.ReadAt(p, s.pos)
	s.pos += int64(n)
	return n, err
}

func (s *sparseFile) Seek(offset int64, whence int) (int64, error) {
	if whence != io.SeekStart {
		return 0, errors.ErrUnsupported
	}
	s.pos = offset
	return offset, nil
}
