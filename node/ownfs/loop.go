package ownfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

const (
	blockBytes  = 4096
	loopControl = "/dev/loop-control"
	// attachWait allows for a device that is letting go of the image.
	attachWait = time.Minute
)

// errBusy means that the device or the image was taken just then.
var errBusy = errors.New("a loop device that can't be found holds its image")

// mount mounts the image in dir over dir. Freed blocks become holes in the image, and a copy of it can be mounted too.
func mount(dir string) error {
	deadline := time.Now().Add(attachWait)
	device, err := attach(filepath.Join(dir, imageFile))
	for errors.Is(err, errBusy) && time.Now().Before(deadline) {
		time.Sleep(20 * time.Millisecond)
		device, err = attach(filepath.Join(dir, imageFile))
	}
	if err != nil {
		return err
	}
	defer device.Close()
	if err := unix.Mount(device.Name(), dir, "xfs", unix.MS_NOATIME|unix.MS_NOSUID|unix.MS_NODEV, "discard,nouuid"); err != nil {
		return fmt.Errorf("mount %s as XFS: %w", device.Name(), err)
	}
	return nil
}

// attach returns the image's loop device, which goes away once it is neither open nor mounted. The jail of a machine
// can keep it mounted after the host has unmounted it, and a second device would then ruin the filesystem.
// So the image is locked, and its device keeps that lock.
func attach(path string) (*os.File, error) {
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	err = unix.Flock(int(image.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return findDevice(image)
	}
	if err != nil {
		return nil, os.NewSyscallError("flock", err)
	}
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, fmt.Errorf("get a loop device: %w", err)
	}
	device, err := openDevice(fmt.Sprint("loop", number), os.O_RDWR)
	if err != nil {
		return nil, err
	}
	// With direct I/O, the host doesn't cache each file twice.
	config := unix.LoopConfig{Fd: uint32(image.Fd()), Size: blockBytes}
	config.Info.Flags = unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO
	if err := unix.IoctlLoopConfigure(int(device.Fd()), &config); err != nil {
		_ = device.Close()
		if errors.Is(err, unix.EBUSY) {
			return nil, errBusy
		}
		return nil, fmt.Errorf("set up %s: %w", device.Name(), err)
	}
	return device, nil
}

func findDevice(image *os.File) (*os.File, error) {
	var want unix.Stat_t
	if err := unix.Fstat(int(image.Fd()), &want); err != nil {
		return nil, err
	}
	attached, _ := filepath.Glob("/sys/block/loop*/loop")
	for _, path := range attached {
		device, err := openDevice(filepath.Base(filepath.Dir(path)), os.O_RDONLY)
		if err != nil {
			continue
		}
		if info, err := unix.IoctlLoopGetStatus64(int(device.Fd())); err == nil && info.Device == want.Dev && info.Inode == want.Ino {
			return device, nil
		}
		_ = device.Close()
	}
	return nil, errBusy
}

// openDevice makes the device's node if that is missing, as in a container that began before the device did.
func openDevice(name string, flags int) (*os.File, error) {
	path := filepath.Join("/dev", name)
	var major, minor uint32
	numbers, _ := os.ReadFile(filepath.Join("/sys/block", name, "dev"))
	if _, err := fmt.Sscanf(string(numbers), "%d:%d", &major, &minor); err == nil {
		_ = unix.Mknod(path, unix.S_IFBLK|0o600, int(unix.Mkdev(major, minor)))
	}
	return os.OpenFile(path, flags, 0)
}

// openImage opens the image that the mount on dir hides, through a view of the data directory that has no mounts.
func openImage(dir string) (*os.File, error) {
	view, err := unix.OpenTree(unix.AT_FDCWD, filepath.Dir(dir), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("open_tree", err)
	}
	defer unix.Close(view)
	path := filepath.Join(filepath.Base(dir), imageFile)
	fd, err := unix.Openat(view, path, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}
