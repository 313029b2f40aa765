package jail

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/osthread"
)

// scratchFiles is how many files a [Scratch] can hold.
const scratchFiles = 16

// Scratch is a small filesystem in memory, laid over a directory in a jail. What the process
// writes there counts against its own memory limit and takes no disk. The host's own view
// of the directory doesn't change.
type Scratch struct {
	name string
	// namespace keeps the mount readable even if the process ends.
	namespace, work *os.File
}

// MountScratch lays a [Scratch] of that size, which only uid can write to, over a directory in the working directory.
func (p *Process) MountScratch(name string, uid int, size int64) (_ *Scratch, err error) {
	s := &Scratch{name: name}
	defer func() {
		if err != nil {
			s.closeFiles()
		}
	}()
	s.namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/mnt", p.PID))
	if err != nil {
		return nil, err
	}
	s.work, err = os.Open(fmt.Sprintf("/proc/%d/root%s", p.PID, workDir))
	if err != nil {
		return nil, err
	}
	// Open files stay with their process, so this rules out another holder of the pid.
	if !p.Alive() {
		return nil, ErrGone
	}
	options := fmt.Sprintf("size=%d,nr_inodes=%d,mode=0700,uid=%d", size, scratchFiles, uid)
	err = s.inJail(func() error {
		return unix.Mount("warren-scratch", name, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, options)
	})
	if err != nil {
		return nil, fmt.Errorf("mount tmpfs in the jail: %w", err)
	}
	return s, nil
}

// WorkDir returns a path at which this program sees the working directory as the process does, until [Scratch.Close].
func (s *Scratch) WorkDir() string { return fmt.Sprintf("/proc/self/fd/%d", s.work.Fd()) }

// Close removes the filesystem.
func (s *Scratch) Close() {
	_ = s.inJail(func() error { return unix.Unmount(s.name, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) })
	s.closeFiles()
}

func (s *Scratch) closeFiles() {
	_ = s.namespace.Close()
	_ = s.work.Close()
}

// inJail runs f in the jail's mount namespace and working directory.
func (s *Scratch) inJail(f func() error) error {
	return osthread.Disposable(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Setns(int(s.namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return err
		}
		if err := unix.Fchdir(int(s.work.Fd())); err != nil {
			return err
		}
		return f()
	})
}
