// Package loopfs mounts filesystems in files, for tests and benchmarks.
package loopfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// Mount makes dir, and mounts on it a new filesystem of that kind and size, in a
// sparse file beside it.
func Mount(dir, kind string, size int64) (unmount func() error, err error) {
	file := dir + "." + kind
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		return nil, err
	}
	if err := os.Truncate(file, size); err != nil {
		return nil, err
	}
	if err := run("mkfs."+kind, "-q", file); err != nil {
		return nil, err
	}
	err = run("mount", "-t", kind, "-o", "loop", file, dir)
	return func() error { return syscall.Unmount(dir, syscall.MNT_DETACH) }, err
}

// CutPower replaces the XFS on dir by what its device holds now, so all that
// wasn't synced is lost.
func CutPower(dir string) error {
	const ioctlShutDown, withoutFlush = 0x8004587d, 2
	top, err := os.Open(dir)
	if err != nil {
		return err
	}
	err = unix.IoctlSetPointerInt(int(top.Fd()), ioctlShutDown, withoutFlush)
	if err := errors.Join(err, top.Close()); err != nil {
		return err
	}
	// Another mount namespace may hold on to the old device, so the new one is a copy.
	file := dir + ".xfs"
	if err := run("cp", "--sparse=always", file, file+".new"); err != nil {
		return err
	}
	if err := os.Rename(file+".new", file); err != nil {
		return err
	}
	if err := syscall.Unmount(dir, syscall.MNT_DETACH); err != nil {
		return err
	}
	return run("mount", "-t", "xfs", "-o", "loop,nouuid", file, dir)
}

func run(argv ...string) error {
	if output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", argv[0], err, bytes.TrimSpace(output))
	}
	return nil
}
