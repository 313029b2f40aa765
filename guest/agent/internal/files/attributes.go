package files

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxXattrBytes is the kernel's limit on an extended attribute, and on a list of their names.
const maxXattrBytes = 64 << 10

// userFlags are the flags of a file that chattr can set.
const userFlags = 0x000380ff

// copyAttributes gives a staged file the extended attributes of the old one at path, and no others. Those hold its
// ACL and capabilities too. It fails if the files would still differ.
func copyAttributes(staged *os.File, path string, old *syscall.Stat_t) error {
	from, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(from)
	var found syscall.Stat_t
	if err := syscall.Fstat(from, &found); err != nil {
		return err
	}
	if found.Dev != old.Dev || found.Ino != old.Ino {
		// Whoever has replaced it meanwhile must not get to choose the attributes.
		return nil
	}
	to := int(staged.Fd())
	if flagsOf(to) != flagsOf(from) {
		return errors.ErrUnsupported
	}
	buffer := make([]byte, maxXattrBytes)
	wanted := xattrNames(from, buffer)
	// A new file inherits its directory's default ACL.
	for _, name := range xattrNames(to, buffer) {
		if slices.Contains(wanted, name) {
			continue
		}
		if err := unix.Fremovexattr(to, name); err != nil {
			return err
		}
	}
	for _, name := range wanted {
		size, err := unix.Fgetxattr(from, name, buffer)
		if err != nil {
			return err
		}
		if err := unix.Fsetxattr(to, name, buffer[:size], 0); err != nil {
			return err
		}
	}
	return nil
}

// xattrNames is empty on a filesystem that has no such attributes.
func xattrNames(fd int, buffer []byte) []string {
	size, err := unix.Flistxattr(fd, buffer)
	if err != nil {
		return nil
	}
	return strings.FieldsFunc(string(buffer[:size]), func(r rune) bool { return r == 0 })
}

// flagsOf is zero on a filesystem that has no flags.
func flagsOf(fd int) uint32 {
	flags, _ := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	return flags & userFlags
}
