package system

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// newRoot is where the image's root is put together.
const newRoot = "/newroot"

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// /tmp and /run stay on the disk, as they do in a container.
var (
	procMount    = mount{"proc", "/proc", "proc", inert, ""}
	kernelMounts = []mount{
		procMount,
		{"sysfs", "/sys", "sysfs", inert, ""},
		{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755"},
	}
	laterMounts = []mount{
		{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
		{"cgroup2", CgroupDir, "cgroup2", inert, ""},
	}
)

func mountAll(root string, mounts []mount) error {
	for _, m := range mounts {
		target := filepath.Join(root, m.target)
		// An image may have a file or a link in the way.
		if info, err := os.Lstat(target); err == nil && !info.IsDir() {
			_ = os.Remove(target)
		}
		if err := os.MkdirAll(target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, target, m.kind, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

func switchRoot() error {
	for _, m := range kernelMounts {
		if err := mountAll(newRoot, []mount{{source: m.target, target: m.target, flags: unix.MS_MOVE}}); err != nil {
			return err
		}
	}
	// The kernel lets a user namespace mount /proc only while some mount of it has nothing laid
	// over its files, as boot_id will have. This one stays behind, out of sight, for that.
	if err := mountAll("/", []mount{procMount}); err != nil {
		return err
	}
	// The initramfs can't be unmounted, so the new root goes on top of it.
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	if err := mountAll("/", laterMounts); err != nil {
		return err
	}
	// By default it could hold half of all memory, which is more than a small guest has free.
	memory, err := AvailableMemory()
	if err != nil {
		return err
	}
	shm := mount{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, fmt.Sprint("mode=1777,size=", memory/2)}
	if err := mountAll("/", []mount{shm}); err != nil {
		return err
	}
	// Not every kernel has message queues.
	_ = mountAll("/", []mount{{"mqueue", "/dev/mqueue", "mqueue", inert, ""}})
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil {
			return err
		}
	}
	_ = os.Symlink("/proc/kcore", "/dev/core")
	if err := os.Mkdir("/tmp", 0o777); err == nil {
		return os.Chmod("/tmp", os.ModeSticky|0o777)
	}
	return nil
}
