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
		// Unlike package syscall's, these three change one thread.
		err := unix.Setgroups(groups)
		if err == nil {
			err = unix.Setfsgid(int(a.GID))
		}
		if err == nil {
			err = unix.Setfsuid(int(a.UID))
		}
		if err != nil {
			return fmt.Errorf("act as user %s: %w", spec, err)
		}
		return f()
	})
}
