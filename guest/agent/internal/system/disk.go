package system

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	writableDevice = "/dev/vda"
	blockBytes     = 4096
	// DiskOptions are for a writable ext4. Zeroing the inode tables would fill in the
	// sparse file, and discard gives the host back what the guest deletes.
	DiskOptions = "noinit_itable,discard,no_prefetch_block_bitmaps"
	// ballast holds room on the writable disk that the workload can't reach. It
	// is let go while a boot needs it, so a guest that filled its disk still starts.
	ballast      = "/disk/ballast"
	ballastBytes = 256 << 10

	ioctlResizeExt4 = 0x40086610
	ioctlFreezeFS   = 0xc0045877
)

// mountDisk mounts the writable disk. That needs no image, so the clones of a blank template share what it takes.
func (s *System) mountDisk() (err error) {
	if err := awaitDevice(writableDevice); err != nil {
		return err
	}
	writable := mount{writableDevice, "/disk", "ext4", unix.MS_NOATIME, DiskOptions}
	if err := mountAll("/", []mount{writable}); err != nil {
		return err
	}
	if s.disk, err = os.Open("/disk"); err != nil {
		return err
	}
	if err := s.grow(); err != nil {
		// ext4 won't grow once it has seen an error, and the files must stay reachable.
		fmt.Println("the writable disk keeps its old size, because it can't be grown:", err)
	}
	return nil
}

// mountRoot lays the writable disk over the image, at newRoot.
func (s *System) mountRoot() error {
	image, err := s.findImage()
	if err != nil {
		return err
	}
	if err := mountAll("/", []mount{image}); err != nil {
		return err
	}
	if s.image, err = os.Open("/image"); err != nil {
		return err
	}
	if err := os.Remove(ballast); err == nil {
		// Freed blocks can be used only once the journal has them.
		if err := s.Sync(); err != nil {
			return err
		}
	}
	if err := makeUpper(); err != nil {
		return err
	}
	const layers = "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on"
	err = mountAll("/", []mount{{"overlay", newRoot, "overlay", unix.MS_NOATIME, layers}})
	if f, err := os.Create(ballast); err == nil {
		_ = unix.Fallocate(int(f.Fd()), 0, 0, ballastBytes)
		_ = f.Close()
	}
	return err
}

// makeUpper gives a new disk the overlay's directories. The upper one stands
// for "/", so it takes the mode and owner of the image's.
func makeUpper() error {
	if err := os.MkdirAll("/disk/work", 0o700); err != nil {
		return err
	}
	if err := os.Mkdir("/disk/upper", 0o755); errors.Is(err, os.ErrExist) {
		return nil
	}
	var root unix.Stat_t
	if err := unix.Stat("/image", &root); err != nil {
		return err
	}
	if err := unix.Chown("/disk/upper", int(root.Uid), int(root.Gid)); err != nil {
		return err
	}
	return unix.Chmod("/disk/upper", root.Mode&0o7777)
}

// grow makes the filesystem fill its device, which the host may have enlarged.
func (s *System) grow() error {
	device, err := os.Open(writableDevice)
	if err != nil {
		return err
	}
	defer device.Close()
	size, err := device.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	var super [1024]byte
	if _, err := device.ReadAt(super[:], 1024); err != nil {
		return err
	}
	has := uint64(binary.LittleEndian.Uint32(super[0x150:]))<<32 | uint64(binary.LittleEndian.Uint32(super[4:]))
	blocks := uint64(size / blockBytes)
	if blocks <= has {
		return nil
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, s.disk.Fd(), ioctlResizeExt4, uintptr(unsafe.Pointer(&blocks))); errno != 0 {
		return errno
	}
	return nil
}

// Sync puts every completed write on the writable disk.
func (s *System) Sync() error {
	syncLoops()
	return unix.Syncfs(int(s.disk.Fd()))
}

// syncLoops writes filesystems that are mounted from files back to those. One that is broken must not fail a capture.
func syncLoops() {
	if attached, _ := filepath.Glob("/sys/block/loop*/loop"); len(attached) == 0 {
		return
	}
	mounts, _ := mountinfo.GetMounts(nil)
	// One that was mounted later may be in a file of an earlier one.
	for _, m := range slices.Backward(mounts) {
		if !strings.HasPrefix(m.Source, "/dev/loop") {
			continue
		}
		if top, err := os.Open(m.Mountpoint); err == nil {
			_ = unix.Syncfs(int(top.Fd()))
			_ = top.Close()
		}
	}
}

// CloseDisk leaves the writable disk clean, with nothing in its journal, and
// blocks all further writes.
func (s *System) CloseDisk() error {
	syncLoops()
	err := unix.IoctlSetInt(int(s.disk.Fd()), ioctlFreezeFS, 0)
	if errors.Is(err, unix.EBUSY) {
		return nil
	}
	return err
}
