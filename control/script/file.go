package script

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
)

var errDamaged = errors.New("its file has been changed or cut short")

const (
	sizeBytes = 8
	// maxSummary is above an evaluation at every limit, with all its text escaped.
	maxSummary = 256 << 20
)

func digest(summary []byte) string { return fmt.Sprintf("%x", sha256.Sum256(summary)) }

func hashOf(r *io.SectionReader) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, io.NewSectionReader(r, 0, r.Size()))
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// finish appends a summary to the file that has its image, and returns the digest.
func finish(f *os.File, s *saved) (string, error) {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return "", err
	}
	s.Version = savedVersion
	if s.ImageSHA256, err = hashOf(io.NewSectionReader(f, 0, size)); err != nil {
		return "", err
	}
	summary := marshal(s)
	_, err = f.Write(binary.BigEndian.AppendUint64(summary, uint64(len(summary))))
	return digest(summary), err
}

// split returns a file's two parts. It checks only the summary.
func split(f *os.File, want string) (image *io.SectionReader, summary []byte, err error) {
	info, err := f.Stat()
	if err != nil {
		return nil, nil, err
	}
	end, size := info.Size()-sizeBytes, uint64(0)
	if end < 0 {
		return nil, nil, errDamaged
	} else if err := binary.Read(io.NewSectionReader(f, end, sizeBytes), binary.BigEndian, &size); err != nil {
		return nil, nil, err
	} else if size > uint64(min(end, maxSummary)) {
		return nil, nil, errDamaged
	}
	summary = make([]byte, size)
	if _, err := f.ReadAt(summary, end-int64(size)); err != nil {
		return nil, nil, err
	} else if digest(summary) != want {
		return nil, nil, errDamaged
	}
	return io.NewSectionReader(f, 0, end-int64(size)), summary, nil
}

// verify checks all of a file, and returns its image.
func verify(f *os.File, want string) (*io.SectionReader, error) {
	image, summary, err := split(f, want)
	if err != nil {
		return nil, err
	}
	s, err := decode(summary)
	if err != nil {
		return nil, err
	} else if sum, err := hashOf(image); err != nil {
		return nil, err
	} else if sum != s.ImageSHA256 {
		return nil, errDamaged
	}
	return image, nil
}
