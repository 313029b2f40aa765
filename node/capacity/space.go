package capacity

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unsafe"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"
)

// DiskSpace returns the size of the filesystem that holds dir, and what a user other than root can still write to it.
func DiskSpace(dir string) (total, free int64, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return 0, 0, fmt.Errorf("measure %s: %w", dir, err)
	}
	total, free = int64(st.Blocks)*st.Bsize, int64(st.Bavail)*st.Bsize
	if st.Type == unix.BTRFS_SUPER_MAGIC {
		free = max(free-btrfsPromised(dir), 0)
	}
	return total, free, nil
}

// btrfsPromised returns the space that writes have taken which are still in the page cache.
// Unlike ext4 and XFS, btrfs reports that as free.
func btrfsPromised(dir string) int64 {
	id, err := btrfsID(dir)
	if err != nil {
		return 0
	}
	var promised int64
	for _, name := range []string{"bytes_may_use", "bytes_reserved"} {
		text, _ := os.ReadFile(filepath.Join("/sys/fs/btrfs", id.String(), "allocation/data", name))
		bytes, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		promised += bytes
	}
	return promised
}

func btrfsID(dir string) (uuid.UUID, error) {
	const ioctlFilesystemInfo = 0x8400941f
	// This is the kernel's struct btrfs_ioctl_fs_info_args.
	var info struct {
		_  [16]byte
		id uuid.UUID
		_  [992]byte
	}
	f, err := os.Open(dir)
	if err != nil {
		return uuid.Nil, err
	}
	defer f.Close()
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), ioctlFilesystemInfo, uintptr(unsafe.Pointer(&info)))
	if errno != 0 {
		return uuid.Nil, errno
	}
	return info.id, nil
}
