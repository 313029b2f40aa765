package testenv

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// FillDisk takes all the free space of a [Filesystem] that the test made, until free is called.
func FillDisk(t testing.TB, dir string) (free func()) {
	t.Helper()
	filler, err := os.CreateTemp(dir, "filler")
	if errors.Is(err, unix.ENOSPC) {
		return func() {}
	}
	Must(t, err)
	defer filler.Close()
	for size, step := int64(0), int64(1<<30); step >= 1024; {
		err := unix.Fallocate(int(filler.Fd()), 0, size, step)
		if err == nil {
			size += step
		} else if !errors.Is(err, unix.EINTR) {
			step /= 2
		}
	}
	Must(t, filler.Sync())
	return func() { Must(t, os.Remove(filler.Name())) }
}
