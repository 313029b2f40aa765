package system

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// UpperDir leads root to the files of the writable disk themselves. The root is an overlay
// of those, and the kernel takes no file of an overlay for swap or for another overlay's upper directory.
const UpperDir = "/dev/warren/upper"

// ext4Dirs bypass the overlay, with the mode that each is made with. All but the last are where container runtimes keep their layers.
var ext4Dirs = []struct {
	path string
	mode fs.FileMode
}{
	{"/var/lib/docker", 0o710},
	{"/var/lib/buildkit", 0o700},
	{"/var/lib/containerd", 0o711},
	{"/var/lib/containers", 0o755},
	{"/var/lib/rancher", 0o755},
	{"/var/lib/ext4", fs.ModeSticky | 0o777},
}

// bypassOverlay mounts each of [ext4Dirs] from the writable disk. Its files stay where the overlay would keep them.
func (s *System) bypassOverlay() error {
	defer s.image.Close()
	if err := os.Symlink(fmt.Sprintf("/proc/1/fd/%d/upper", s.disk.Fd()), UpperDir); err != nil {
		return err
	}
	var failures []error
	for _, dir := range ext4Dirs {
		err := s.bypassOverlayAt(dir.path, dir.mode)
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

func (s *System) bypassOverlayAt(path string, mode fs.FileMode) error {
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode()
	}
	if err := os.MkdirAll(path, 0o755); err != nil {
		return err
	}
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	// The image's own files there, under this name or one that was renamed to it, must stay in sight.
	own, _ := os.ReadDir(fmt.Sprintf("/proc/self/fd/%d%s", s.image.Fd(), path))
	_, notRenamed := unix.Getxattr(UpperDir+path, "trusted.overlay.redirect", nil)
	if len(own) > 0 || notRenamed == nil {
		return nil
	}
	// This also copies up a directory that only the image has.
	if err := os.Chmod(path, mode); err != nil {
		return err
	}
	return unix.Mount(UpperDir+path, path, "", unix.MS_BIND, "")
}

// wrapSwap puts the wrappers of swapon and swapoff before the image's own programs.
func wrapSwap() error {
	for _, name := range []string{wire.WrapSwapon, wire.WrapSwapoff} {
		if SwapProgram(name) == "" {
			continue
		}
		if err := linkIfAbsent("/usr/local/sbin/"+name, wire.AgentPath); err != nil {
			return err
		}
	}
	return nil
}

// SwapProgram returns the path of the image's swapon or swapoff, or "" if it has none.
func SwapProgram(name string) string {
	for _, dir := range []string{"/usr/sbin/", "/sbin/"} {
		if _, err := os.Stat(dir + name); err == nil {
			return dir + name
		}
	}
	return ""
}
