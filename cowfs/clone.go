package cowfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// copyStep is how much is copied between looks at the context.
const copyStep = 32 << 20

// Clone makes dst, which must not exist, an independent copy of src with mode
// 0600. It reflinks where the filesystem can, and otherwise copies only the
// data, so holes stay holes. It doesn't sync. On error dst is gone.
func Clone(ctx context.Context, src, dst string) (err error) {
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, out.Close())
		if err != nil {
			_ = os.Remove(dst)
		}
	}()
	if err := unix.IoctlFileClone(int(out.Fd()), int(in.Fd())); err == nil {
		return nil
	}
	return copySparse(ctx, out, in)
}

func copySparse(ctx context.Context, out, in *os.File) error {
	info, err := in.Stat()
	if err != nil {
		return err
	}
	if err := out.Truncate(info.Size()); err != nil {
		return err
	}
	for at := int64(0); at < info.Size(); {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		start, err := in.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		}
		if err != nil {
			return err
		}
		end, err := in.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		at = min(end, start+copyStep)
		if _, err := in.Seek(start, io.SeekStart); err != nil {
			return err
		}
		if _, err := out.Seek(start, io.SeekStart); err != nil {
			return err
		}
		if _, err := io.CopyN(out, in, at-start); err != nil {
			return fmt.Errorf("copy %s: %w", filepath.Base(in.Name()), err)
		}
	}
	return nil
}

// Share makes dst a root-owned, read-only file with the content of src, which
// must never be written in place again. It is a hard link where src is already
// such a file on the same filesystem, so both use one copy in the page cache.
func Share(ctx context.Context, src, dst string) error {
	src, err := filepath.EvalSymlinks(src)
	if err != nil {
		return err
	}
	var st unix.Stat_t
	if err := unix.Stat(src, &st); err != nil {
		return fmt.Errorf("stat %s: %w", src, err)
	}
	if int(st.Uid) == os.Geteuid() && st.Mode&0o777 == 0o444 {
		if err := os.Link(src, dst); err == nil {
			return nil
		}
	}
	if err := Clone(ctx, src, dst); err != nil {
		return err
	}
	return os.Chmod(dst, 0o444)
}

// Reflinks reports whether [Clone] shares blocks between files in dir.
func Reflinks(dir string) (bool, error) {
	var files [2]int
	for i := range files {
		f, err := os.CreateTemp(dir, ".reflink-*")
		if err != nil {
			return false, err
		}
		defer f.Close()
		if err := os.Remove(f.Name()); err != nil {
			return false, err
		}
		files[i] = int(f.Fd())
	}
	err := unix.IoctlFileClone(files[0], files[1])
	return err == nil, nil
}

// Link gives a file that is never written again another name. One that has as
// many names as its filesystem allows is cloned instead.
func Link(ctx context.Context, src, dst string) error {
	if err := os.Link(src, dst); !errors.Is(err, unix.EMLINK) {
		return err
	}
	info, err := os.Stat(src)
	if err != nil {
		return err
	}
	if err := Clone(ctx, src, dst); err != nil {
		return err
	}
	return os.Chmod(dst, info.Mode())
}
