package mounts

import (
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// allOpen reports whether programs have all of some files in a mount open for writing.
// It goes by their last names, since a container has other paths for them.
func allOpen(mount string, paths []string) bool {
	device := deviceOf(mount)
	open := map[string]bool{}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, descriptor := range descriptors {
		info, err := os.Lstat(descriptor)
		if err != nil || info.Mode()&unix.S_IWUSR == 0 || deviceOf(descriptor) != device {
			continue
		}
		target, _ := os.Readlink(descriptor)
		open[filepath.Base(target)] = true
	}
	return !slices.ContainsFunc(paths, func(path string) bool { return !open[filepath.Base(path)] })
}

// deviceOf doesn't ask the file's server, which may be frozen.
func deviceOf(path string) uint64 {
	var st unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, 0, &st)
	return unix.Mkdev(st.Dev_major, st.Dev_minor)
}
