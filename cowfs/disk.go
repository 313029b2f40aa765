package cowfs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
)

const (
	blockBytes = 4096
	// bootBytes is the start of a disk, which ext4 leaves alone.
	bootBytes = 1024
	// tailBytes ends every disk. It is less than a block, so ext4 never uses it.
	tailBytes = 512

	// features is fixed so that the host's mke2fs.conf can't ask for one that
	// the guest's kernel lacks. Without resize_inode a new disk has almost no
	// data to copy, and it can still grow.
	features = "none,has_journal,ext_attr,dir_index,filetype,extent,64bit,flex_bg," +
		"sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"
)

// NewDisk makes a writable disk: a sparse raw file that holds an empty ext4
// filesystem of the given size. On error the file is gone.
func NewDisk(ctx context.Context, path string, size int64) (err error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = os.Remove(path)
		}
	}()
	err = f.Truncate(size + tailBytes)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	mkfs, err := exec.LookPath("mkfs.ext4")
	if err != nil {
		// An ordinary user's PATH often lacks the sbin directories.
		if mkfs, err = exec.LookPath("/sbin/mkfs.ext4"); err != nil {
			return errors.New("mkfs.ext4 is missing; install e2fsprogs")
		}
	}
	journalMiB := min(max(size>>20/32, 4), 32)
	out, err := exec.CommandContext(ctx, mkfs, "-q", "-F", "-O", features,
		"-b", strconv.Itoa(blockBytes), "-I", "256", "-i", "16384", "-m", "0",
		"-J", fmt.Sprintf("size=%d", journalMiB), "-E", "lazy_itable_init=1,lazy_journal_init=1",
		path, strconv.FormatInt(size/blockBytes, 10)).CombinedOutput()
	if err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %s", errors.Join(context.Cause(ctx), err), bytes.TrimSpace(out))
	}
	return nil
}

// DiskFrom makes a disk to boot from: a clone of src grown to size, or with no src a new one.
func DiskFrom(ctx context.Context, src, path string, size int64) error {
	if src == "" {
		return NewDisk(ctx, path, size)
	}
	if err := Clone(ctx, src, path); err != nil {
		return err
	}
	return ReadyDisk(path, size)
}

// ReadyDisk prepares a writable disk that a guest has used for its next boot.
// It grows the file to size, if it is smaller; the guest grows the filesystem.
//
// It also clears the two places where hypervisors look for the marks of other
// disk formats. A guest can write them, and its disk would then be refused or
// parsed on the host.
func ReadyDisk(path string, size int64) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	size = max(size+tailBytes, info.Size())
	if err := f.Truncate(size); err != nil {
		return err
	}
	if err := zero(f, 0, bootBytes); err != nil {
		return err
	}
	return zero(f, size-tailBytes, tailBytes)
}

// zero clears n bytes of a file. It leaves zeros as they are, so it needs no space on a full host.
func zero(f *os.File, at int64, n int) error {
	found, zeros := make([]byte, n), make([]byte, n)
	if _, err := f.ReadAt(found, at); err != nil || bytes.Equal(found, zeros) {
		return err
	}
	_, err := f.WriteAt(zeros, at)
	return err
}
