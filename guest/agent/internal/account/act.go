package account

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/osthread"
)

// Act runs f with the file permissions of the user that spec names. Only f's own
// goroutine has them.
func Act(spec string, f func() error) error {
	if Root(spec) {
		return f()
	}
	a, err := Find(spec)
	if err != nil {
		return err
	}
	groups := make([]int, len(a.Groups))
	for i, gid := range a.Groups {
		groups[i] = int(gid)
	}
	return osthread.Disposable(func() error {
		if err := setThreadIDs(a, groups); err != nil {
			return fmt.Errorf("act as user %s: %w", spec, err)
		}
		return f()
	})
}

// setThreadIDs changes only the calling thread, unlike the calls of package syscall.
func setThreadIDs(a Account, groups []int) error {
	if err := unix.Setgroups(groups); err != nil {
		return err
	}
	if err := unix.Setfsgid(int(a.GID)); err != nil {
		return err
	}
	if err := unix.Setfsuid(int(a.UID)); err != nil {
		return err
	}
	if a.UID == 0 {
		return nil
	}
	// That alone leaves some of root's powers over files, such as that of giving one capabilities.
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}
