package drivers

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/hostcheck"
	"github.com/warren-sandbox/warren/node/qualify"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor"
)

const (
	// verdictVersion changes with the format, and with what a build is tested for. A verdict of any other is made again.
	verdictVersion = 1
	trialDir       = "trial"
	// trialBytes is more than a test writes.
	trialBytes = 400 << 20
)

// ErrUntested means that this host, or this user, can't run any build.
var ErrUntested = errors.New("untested")

// errNoRoom is an [ErrUntested] for a disk that is too full.
var errNoRoom = fmt.Errorf("%w, since that takes %d MiB of disk", ErrUntested, trialBytes>>20)

// verdict says that a build has passed. Its file is named for all that the result depends on. A
// failure is not kept, since it may have been the host's, and over by the next try.
type verdict struct {
	Version int                     `json:"version"`
	Release string                  `json:"release"`
	Methods cloudhypervisor.Methods `json:"methods"`
}

// Qualify returns the methods that work with a build on this host, and tests it unless that has been done.
func (c Config) Qualify(ctx context.Context, build cloudhypervisor.Build) (methods cloudhypervisor.Methods, err error) {
	name := fmt.Sprintf("Cloud Hypervisor %s at %s", build.Version, build.Path)
	if !isELF(build.Path) {
		return methods, fmt.Errorf("%s is refused: it failed to start: it is not a compiled program", name)
	}
	if err := canRunMachines(); err != nil {
		return methods, fmt.Errorf("%s is %w, and the first node that starts with it will test it: %w", name, ErrUntested, err)
	}
	var initramfs bytes.Buffer
	if err := c.Assets.WriteInitramfs(&initramfs, c.GuestBinary); err != nil {
		return methods, fmt.Errorf("%s is %w: %w", name, ErrUntested, err)
	}
	inputs := fmt.Sprintln(build.Digest, c.Assets.KernelDigest, sha256.Sum256(initramfs.Bytes()), hostcheck.Processor())
	file := fmt.Sprintf("%x.json", sha256.Sum256([]byte(inputs)))
	if v, ok := c.recall(file); ok && !c.Retest {
		return v.Methods, nil
	}

	place := cmp.Or(c.DataDir, c.Assets.Dir)
	if !hasRoom(place) {
		return methods, fmt.Errorf("%s is %w in %s", name, errNoRoom, place)
	}
	c.Log.Info("testing " + name)
	began := time.Now()
	result, err := qualify.Run(ctx, qualify.Config{
		Dir: filepath.Join(place, trialDir), Kernel: c.Assets.Kernel, Initramfs: initramfs.Bytes(),
		Timeout: cmp.Or(c.BootTimeout, 2*time.Minute), Log: c.Log,
	}, build)
	methods = result.Methods
	_, failed := errors.AsType[*qualify.Failure](err)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return methods, fmt.Errorf("%s is %w in %s", name, errNoRoom, place)
	case failed && ctx.Err() == nil:
		if !result.TimedOut {
			c.forget(file)
		}
		return methods, fmt.Errorf("%s is refused: %w", name, err)
	case err != nil:
		return methods, fmt.Errorf("%s is %w: %w", name, ErrUntested, err)
	}
	c.Log.Info("Cloud Hypervisor "+build.Version+" works here", "methods", methods, "took", time.Since(began).Round(time.Millisecond))
	if result.TimedOut {
		// The host may only have been busy, so the next test may find better methods.
		return methods, nil
	}
	if err := c.remember(file, verdict{Version: verdictVersion, Release: build.Version, Methods: methods}); err != nil {
		c.Log.Warn("the result can't be stored, so the test will run again", "error", err)
	}
	return methods, nil
}

func hasRoom(dir string) bool {
	var disk unix.Statfs_t
	return unix.Statfs(dir, &disk) != nil || int64(disk.Bavail)*disk.Bsize >= trialBytes
}

func isELF(path string) bool {
	f, err := elf.Open(path)
	return err == nil && f.Close() == nil
}

func canRunMachines() error {
	if os.Geteuid() != 0 {
		return errors.New("running it takes root")
	}
	for _, check := range []func() error{hostcheck.KVM, hostcheck.Tun, hostcheck.Landlock, hostcheck.Cgroups} {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

// verdictDirs has the assets' first, so that the nodes of one machine share it.
func (c Config) verdictDirs() []string {
	dirs := []string{filepath.Join(c.Assets.Dir, assets.VerdictsDir)}
	if c.DataDir != "" {
		dirs = append(dirs, filepath.Join(c.DataDir, assets.VerdictsDir))
	}
	return dirs
}

func (c Config) recall(file string) (v verdict, ok bool) {
	for _, dir := range c.verdictDirs() {
		data, _ := os.ReadFile(filepath.Join(dir, file))
		if json.Unmarshal(data, &v) == nil && v.Version == verdictVersion {
			return v, true
		}
	}
	return verdict{}, false
}

// remember writes to the first directory that it can.
func (c Config) remember(file string, v verdict) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	for _, dir := range c.verdictDirs() {
		err = os.MkdirAll(dir, 0o755)
		if err != nil {
			continue
		}
		err = durable.WriteFile(filepath.Join(dir, file), data, 0o644)
		if err == nil {
			return nil
		}
	}
	return err
}

func (c Config) forget(file string) {
	for _, dir := range c.verdictDirs() {
		_ = os.Remove(filepath.Join(dir, file))
	}
}
