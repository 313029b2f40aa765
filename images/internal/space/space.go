// Package space keeps image work from filling the disk that sandboxes and the
// catalog share with it, and names a full disk when it meets one.
//
// It is implementation, and no part of Warren's Go API.
package space

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

const (
	// Work stops when less is free than a fiftieth of the disk or maxReserve,
	// whichever is smaller.
	maxReserve   = 512 << 20
	reserveShare = 50
	// checkEvery is how much a Writer passes on between looks at the disk.
	checkEvery = 16 << 20
)

// Check returns [warren.ErrNoCapacity] unless dir has room for need more bytes.
func Check(dir string, need int64) error {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return fmt.Errorf("measure %s: %w", dir, err)
	}
	total, free := int64(st.Blocks)*st.Bsize, int64(st.Bavail)*st.Bsize
	if total > 0 && free-min(total/reserveShare, maxReserve) < need {
		return full(fmt.Errorf("%w: %s free, too little to go on", unix.ENOSPC, bytesize.Size(free)))
	}
	return nil
}

// Explain turns the system's report of a full disk into [warren.ErrNoCapacity].
// It returns any other error as it is.
func Explain(err error) error {
	if (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)) && !errors.Is(err, warren.ErrNoCapacity) {
		return full(err)
	}
	return err
}

func full(cause error) error {
	return warren.Errorf(warren.ErrNoCapacity, "the disk that holds images is full (%w); free some space or delete unused snapshots", cause)
}

// Writer returns w, which writes under dir, made to fail once [Check] does.
func Writer(w io.Writer, dir string) io.Writer { return &writer{w: w, dir: dir} }

type writer struct {
	w         io.Writer
	dir       string
	unchecked int
}

func (w *writer) Write(p []byte) (int, error) {
	w.unchecked += len(p)
	if w.unchecked >= checkEvery {
		w.unchecked = 0
		if err := Check(w.dir, int64(len(p))); err != nil {
			return 0, err
		}
	}
	return w.w.Write(p)
}
