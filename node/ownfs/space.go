package ownfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/capacity"
)

// The image is sparse, so the filesystem has room that the disk may lack, and a write that it had
// taken would then be lost. So the node has XFS reserve the difference. The filesystem's free space
// is then the disk's, for the node's own checks and for `df` alike.

const (
	// overheadFile, in the filesystem, has the bytes that it counts as used beyond those of its image, when all is written.
	overheadFile = "overhead"
	// leastReserve is what XFS reserves by itself, in blocks, to be able to free space when it is full.
	leastReserve = 8192
	// releaseAboveBytes is the freed space for which it pays to commit the log, after which that becomes holes.
	releaseAboveBytes = 16 << 20
	releaseWait       = 100 * time.Millisecond

	ioctlSetReserve = 0xc0105872
	ioctlGetReserve = 0x80105873
	ioctlTrim       = 0xc0185879
)

// reserve is the kernel's struct xfs_fsop_resblks.
type reserve struct{ wanted, held int64 }

// Space keeps the free space of a node's own filesystem to that of its disk.
type Space struct {
	top, image *os.File
	overhead   int64
	// released is the surplus at the last release.
	released int64
}

// OpenSpace takes what [Locate] returns. Its result is nil if that is not a filesystem of the node's own.
func OpenSpace(dir string) (*Space, error) {
	if filepath.Base(dir) != filesDir || !isMountPoint(dir) {
		return nil, nil
	}
	text, err := os.ReadFile(filepath.Join(dir, overheadFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	overhead, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, overheadFile), err)
	}
	s, err := openSpace(dir)
	if errors.Is(err, fs.ErrNotExist) {
		// The operator has put a copy of the files on a filesystem of theirs.
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	s.overhead = overhead
	if _, err := s.adjust(); err != nil {
		s.close()
		return nil, fmt.Errorf("hold %s to its disk's free space: %w", dir, err)
	}
	return s, nil
}

func openSpace(dir string) (s *Space, err error) {
	s = &Space{}
	if s.image, err = openImage(dir); err != nil {
		return nil, err
	}
	if s.top, err = os.Open(dir); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *Space) close() {
	_ = s.image.Close()
	_ = s.top.Close()
}

// Follow does its work until ctx ends, and then closes it. It looks more often as the disk fills.
func (s *Space) Follow(ctx context.Context) {
	if s == nil {
		return
	}
	defer s.close()
	for {
		s.release()
		free, err := s.adjust()
		wait := max(capacity.NextLook(free), releaseWait)
		if err != nil {
			wait = time.Second
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

// usage is the filesystem's state at one moment.
type usage struct {
	reserve reserve
	// free counts its blocks that hold nothing, the reserved ones too.
	free int64
	// unwritten is the bytes that it has taken beyond those of its image. It is negative while freed blocks are not yet holes.
	unwritten int64
}

func (s *Space) measure() (u usage, _ error) {
	var (
		image unix.Stat_t
		own   unix.Statfs_t
	)
	if err := unix.Fstat(int(s.image.Fd()), &image); err != nil {
		return u, err
	}
	if err := ioctl(s.top, ioctlGetReserve, &u.reserve); err != nil {
		return u, err
	}
	if err := unix.Fstatfs(int(s.top.Fd()), &own); err != nil {
		return u, err
	}
	u.free = int64(own.Bfree) + u.reserve.held
	u.unwritten = (int64(own.Blocks)-u.free)*blockBytes - image.Blocks*512 - s.overhead
	return u, nil
}

// adjust returns the bytes that can still be written.
func (s *Space) adjust() (free int64, _ error) {
	u, err := s.measure()
	if err != nil {
		return 0, err
	}
	// With the disk measured last, what is written meanwhile counts twice, and never not at all.
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(s.image.Fd()), &disk); err != nil {
		return 0, err
	}
	free = max(int64(disk.Bavail)*disk.Bsize-max(u.unwritten, 0), 0)
	wanted := max(u.free-free/blockBytes, leastReserve)
	if wanted == u.reserve.wanted {
		return free, nil
	}
	return free, ioctl(s.top, ioctlSetReserve, &reserve{wanted: wanted})
}

// release gives the disk back what has been freed. By itself, XFS takes up to half a minute over that.
func (s *Space) release() {
	u, err := s.measure()
	surplus := -u.unwritten
	if err != nil || surplus < releaseAboveBytes || surplus == s.released {
		return
	}
	s.released = surplus
	if os.Chtimes(s.top.Name(), time.Time{}, time.Now()) == nil && s.top.Sync() == nil {
		time.Sleep(releaseWait)
	}
}

// recordOverhead is for a filesystem that nothing uses.
func recordOverhead(dir string) error {
	s, err := openSpace(dir)
	if err != nil {
		return err
	}
	defer s.close()
	if err := syncFilesystem(dir); err != nil {
		return err
	}
	u, err := s.measure()
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, overheadFile), strconv.AppendInt(nil, u.unwritten, 10), 0o600)
}

// refit is for a filesystem that has just been mounted. It makes holes of what was freed
// just before a crash, or filled in by a copy, and grows the filesystem if its disk has grown.
func refit(ctx context.Context, dir string) error {
	s, err := openSpace(dir)
	if err != nil {
		return err
	}
	defer s.close()
	// This is the kernel's struct fstrim_range.
	all := struct{ start, length, least uint64 }{length: math.MaxInt64}
	if err := ioctl(s.top, ioctlTrim, &all); err != nil {
		return fmt.Errorf("trim it: %w", err)
	}
	size, err := sizeFor(filepath.Dir(dir))
	var own unix.Statfs_t
	if err := errors.Join(err, unix.Fstatfs(int(s.top.Fd()), &own)); err != nil {
		return err
	}
	if size-size/20 < int64(own.Blocks)*blockBytes+spareBytes {
		return nil
	}
	if err := s.growImage(size); err != nil {
		return err
	}
	if err := run(ctx, "xfs_growfs", dir); err != nil {
		return err
	}
	return recordOverhead(dir)
}

func (s *Space) growImage(size int64) error {
	info, err := s.image.Stat()
	if err != nil {
		return err
	}
	if err := s.image.Truncate(max(size, info.Size())); err != nil {
		return err
	}
	if err := s.image.Sync(); err != nil {
		return err
	}
	device, err := findDevice(s.image)
	if err != nil {
		return err
	}
	defer device.Close()
	return unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_CAPACITY, 0)
}

func ioctl[T any](f *os.File, request uintptr, argument *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return errno
	}
	return nil
}
