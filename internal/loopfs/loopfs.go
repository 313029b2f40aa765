// Package loopfs mounts filesystems in files, for tests and benchmarks.
package loopfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// Mount makes dir, and mounts on it a new filesystem of that kind and size, in a
// sparse file beside it.
func Mount(dir, kind string, size int64) (unmount func() error, err error) {
	file := dir + "." + kind
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(file, nil, 0o600), os.Truncate(file, size)); err != nil {
		return nil, err
	}
	for _, argv := range [][]string{{"mkfs." + kind, "-q", file}, {"mount", "-t", kind, "-o", "loop", file, dir}} {
		if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%s: %w: %s", argv[0], err, bytes.TrimSpace(output))
		}
	}
	return func() error { return syscall.Unmount(dir, syscall.MNT_DETACH) }, nil
}
