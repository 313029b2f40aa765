package system

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// findImage returns the mount of the image, once its devices are there and are read-only.
func (s *System) findImage() (mount, error) {
	switch s.Root {
	case wire.RootOnBlock:
		return flattenedImage("/dev/vdb", "")
	case wire.RootOnPmem:
		return flattenedImage("/dev/pmem0", "dax")
	}
	if s.Rescan {
		if err := Rescan(); err != nil {
			return mount{}, err
		}
	}
	return packedImage()
}

func flattenedImage(device, options string) (mount, error) {
	if err := awaitDevice(device); err != nil {
		return mount{}, err
	}
	return mount{device, "/image", "ext4", unix.MS_RDONLY, options}, markReadOnly(device)
}

func packedImage() (mount, error) {
	if known, _ := os.ReadFile("/proc/filesystems"); !strings.Contains(string(known), "erofs") {
		return mount{}, errors.New("the guest kernel lacks EROFS; run `sudo warren setup` on the node, and restart it")
	}
	found := labelled{seen: map[string]bool{}, packs: map[string]string{}}
	if err := await(found.look); err != nil {
		return mount{}, err
	}
	var options []string
	if strings.HasPrefix(found.root, "/dev/pmem") {
		options = append(options, "dax=always")
	}
	for _, id := range found.wanted {
		options = append(options, "device="+found.packs[id])
	}
	return mount{found.root, "/image", "erofs", unix.MS_RDONLY, strings.Join(options, ",")}, nil
}

// labelled is what has been found of a packed root's devices.
type labelled struct {
	seen map[string]bool
	// root is its own, and wanted has the ids of its packs.
	root   string
	wanted []string
	// packs has the device of each, by its id.
	packs map[string]string
}

// look reads the label of each new device, and returns what is still missing.
func (l *labelled) look() error {
	for _, pattern := range []string{"/dev/pmem*", "/dev/vd[b-z]"} {
		devices, _ := filepath.Glob(pattern)
		for _, device := range devices {
			if err := l.add(device); err != nil {
				return err
			}
		}
	}
	if l.root == "" {
		return errors.New("no device has the image")
	}
	for _, id := range l.wanted {
		if l.packs[id] == "" {
			return fmt.Errorf("no device has pack %.12s of the image", id)
		}
	}
	return nil
}

func (l *labelled) add(device string) error {
	if l.seen[device] {
		return nil
	}
	label, err := readLabel(device)
	if err != nil {
		return err
	}
	wanted, pack := wire.ParseRootLabel(label), wire.ParsePackLabel(label)
	// A volume has no label, since the host clears the start of its disk.
	if wanted != nil || pack != "" {
		if err := markReadOnly(device); err != nil {
			return err
		}
	}
	l.seen[device] = true
	if wanted != nil {
		l.root, l.wanted = device, wanted
	} else {
		l.packs[pack] = device
	}
	return nil
}

func readLabel(device string) ([]byte, error) {
	f, err := os.Open(device)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// Reading ahead would only fill the guest's memory.
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_RANDOM)
	label := make([]byte, wire.LabelBytes)
	_, err = f.ReadAt(label, 0)
	return label, err
}

// markReadOnly makes writes to a device fail. virtio-pmem can't say that it is
// read-only, and a write that reached the host's mapping would end the machine.
func markReadOnly(path string) error {
	device, err := os.Open(path)
	if err != nil {
		return err
	}
	defer device.Close()
	if err := unix.IoctlSetPointerInt(int(device.Fd()), unix.BLKROSET, 1); err != nil {
		return fmt.Errorf("make %s read-only: %w", path, err)
	}
	return nil
}
