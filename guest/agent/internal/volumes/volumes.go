// Package volumes mounts a guest's volumes, keeps them consistent through captures, and serves their files.
package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/agent/internal/account"
	"github.com/warren-sandbox/warren/guest/agent/internal/system"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	ioctlFreeze = 0xc0045877
	ioctlThaw   = 0xc0045878
	// sectorsWritten is the position of that figure in a block device's stat.
	sectorsWritten = 6
)

// Set is a guest's volumes. The zero value has none. It is safe for concurrent use.
type Set struct {
	mu      sync.Mutex
	mounted []*volume
}

type volume struct {
	wire.Volume
	device string
	// root and top are its top directory, which they keep within reach whatever the workload mounts or unmounts.
	root *os.Root
	top  *os.File

	frozen     bool
	generation uint64
	// atThaw is how much had been written to its disk at the last thaw, which itself writes.
	atThaw string
}

// Mount mounts those of the volumes that aren't yet. user is to own the top of one that root does, if that is writable.
func (s *Set) Mount(wanted []wire.Volume, rescan bool, user string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if rescan && len(wanted) > len(s.mounted) {
		if err := system.Rescan(); err != nil {
			return err
		}
	}
	for i := len(s.mounted); i < len(wanted); i++ {
		v := &volume{Volume: wanted[i]}
		if err := v.mount(i, user); err != nil {
			return wire.Errorf(wire.CodeMountFailed, "mount the volume at %s: %v", v.Path, err)
		}
		s.mounted = append(s.mounted, v)
	}
	return nil
}

func (v *volume) mount(position int, user string) (err error) {
	if v.device, err = system.AwaitDisk(wire.VolumeSerial(position)); err != nil {
		return err
	}
	if err := os.MkdirAll(v.Path, 0o755); err != nil {
		return err
	}
	flags, options := uintptr(unix.MS_NOATIME), system.DiskOptions
	if v.ReadOnly {
		// The node saves a volume only with an empty journal.
		flags, options = unix.MS_RDONLY, "norecovery,no_prefetch_block_bitmaps"
	}
	if err := unix.Mount(v.device, v.Path, "ext4", flags, options); err != nil {
		return err
	}
	if v.root, err = os.OpenRoot(v.Path); err != nil {
		return err
	}
	if v.top, err = v.root.Open("."); err != nil {
		return err
	}
	if !v.ReadOnly {
		// Programs such as git want an empty directory. This fails if anything is in there.
		_ = v.root.Remove("lost+found")
		v.giveTo(user)
	}
	return nil
}

// giveTo lets a sandbox that doesn't run as root write its volume. A command reports a user that is unknown.
func (v *volume) giveTo(user string) {
	var st unix.Stat_t
	if account.Root(user) || unix.Fstat(int(v.top.Fd()), &st) != nil || st.Uid != 0 {
		return
	}
	if owner, err := account.Find(user); err == nil {
		_ = v.top.Chown(int(owner.UID), int(owner.GID))
	}
}

// Freeze leaves each writable volume's disk complete, with nothing in its journal, and holds all writes until [Set.Thaw].
func (s *Set) Freeze() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.mounted {
		if v.ReadOnly || v.frozen {
			continue
		}
		if err := v.freeze(); err != nil {
			return fmt.Errorf("sync the volume at %s: %w", v.Path, err)
		}
	}
	return nil
}

func (v *volume) freeze() error {
	if err := unix.Syncfs(int(v.top.Fd())); err != nil {
		return err
	}
	if written := v.written(); written == "" || written != v.atThaw {
		v.generation++
	}
	err := unix.IoctlSetInt(int(v.top.Fd()), ioctlFreeze, 0)
	if errors.Is(err, unix.EBUSY) {
		// The workload has frozen it, and will thaw it.
		return nil
	}
	v.frozen = err == nil
	return err
}

// Thaw undoes [Set.Freeze].
func (s *Set) Thaw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, v := range s.mounted {
		if v.frozen {
			_ = unix.IoctlSetInt(int(v.top.Fd()), ioctlThaw, 0)
			v.frozen = false
			v.atThaw = v.written()
		}
	}
}

// written returns "" if it can't tell.
func (v *volume) written() string {
	stat, _ := os.ReadFile(filepath.Join("/sys/block", filepath.Base(v.device), "stat"))
	if fields := strings.Fields(string(stat)); len(fields) > sectorsWritten {
		return fields[sectorsWritten]
	}
	return ""
}

// Generations are those of the last freeze.
func (s *Set) Generations() (g wire.Generations) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, v := range s.mounted {
		g[i] = v.generation
	}
	return g
}

// find returns the volume of a path, and the path's name there.
func (s *Set) find(at wire.VolumePath) (_ *volume, name string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at.Volume < 0 || at.Volume >= len(s.mounted) {
		return nil, "", &fs.PathError{Op: "open", Path: wire.VolumeSerial(at.Volume), Err: unix.ENODEV}
	}
	return s.mounted[at.Volume], "." + filepath.Join("/", at.Path), nil
}
