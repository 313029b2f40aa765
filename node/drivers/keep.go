package drivers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/chrelease"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor"
)

// Need is a running machine or saved memory, which only its own release can resume.
type Need struct {
	// Release is as [vmm.Release] names it. Build is empty if any of that release will do.
	Release, Build string
	// Program is a running machine's executable, and Version what its record says that is.
	Program, Version string
}

// Keep copies the current build, and those that are needed, into the data directory, where nothing that
// happens to the assets or to PATH can change them. It removes the rest. The drivers run the copies.
func (c Config) Keep(ctx context.Context, current vmm.Driver, needs []Need) (_ vmm.Driver, older []vmm.Driver, _ error) {
	build, methods, ok := cloudhypervisor.Parts(current)
	if !ok {
		// What Cloud Hypervisor has saved stays resumable while the node runs QEMU.
		return current, nil, nil
	}
	available := c.available(ctx)
	for _, need := range needs {
		if need.Program == "" || slices.ContainsFunc(available, need.isMetBy) {
			continue
		}
		copied, err := c.copyRunning(need)
		if err != nil {
			c.Log.Warn("a running machine's Cloud Hypervisor "+need.Version+" can't be kept", "error", err)
			continue
		}
		available = append(available, copied)
	}
	builds := append([]cloudhypervisor.Build{build}, neededOf(build, available, needs)...)
	for i := range builds {
		copied, err := c.copyIn(builds[i])
		if err != nil {
			// A node must start on a full disk, to be cleared.
			c.Log.Warn("the node has no copy of Cloud Hypervisor "+builds[i].Version+", so leave "+builds[i].Path+" as it is", "error", err)
			continue
		}
		builds[i].Path = copied
	}
	for _, build := range builds[1:] {
		methods, err := c.Qualify(ctx, build)
		if ctx.Err() != nil {
			return nil, nil, context.Cause(ctx)
		}
		if err != nil {
			c.Log.Warn("memory that Cloud Hypervisor "+build.Version+" saved may not resume", "reason", err)
			methods = cloudhypervisor.Untested
		}
		older = append(older, cloudhypervisor.New(build, methods))
	}
	err := c.removeUnneeded(builds, needs)
	return cloudhypervisor.New(builds[0], methods), older, err
}

// available describes every build that can be found, the node's own copies first.
func (c Config) available(ctx context.Context) (builds []cloudhypervisor.Build) {
	for _, path := range slices.Concat(c.kept(), c.Candidates()) {
		if build, err := c.identify(ctx, path); err == nil {
			builds = append(builds, build)
		}
	}
	return builds
}

func (n Need) isMetBy(b cloudhypervisor.Build) bool {
	if n.Build != "" {
		return b.Digest == n.Build
	}
	return vmm.Release(CloudHypervisor, b.Version) == n.Release
}

// copyRunning copies the program of a running machine. A guest that has taken that over may have had it
// execute another, so only a file of root's will do, and it is never run outside a jail.
func (c Config) copyRunning(need Need) (build cloudhypervisor.Build, err error) {
	f, err := os.Open(need.Program)
	if err != nil {
		return build, err
	}
	defer f.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &stat); err != nil {
		return build, err
	}
	if int(stat.Uid) != os.Geteuid() || stat.Mode&0o022 != 0 {
		return build, errors.New("its program is not root's alone")
	}
	build = cloudhypervisor.Build{Path: fmt.Sprintf("/proc/self/fd/%d", f.Fd()), Version: need.Version}
	if build.Digest, err = digestOf(build.Path); err != nil {
		return build, err
	}
	if !need.isMetBy(build) {
		return build, errors.New("its program is not the one that it was started with")
	}
	build.Path, err = c.copyIn(build)
	return build, err
}

// neededOf picks, besides the current build, each need's own, or else one of its release.
func neededOf(current cloudhypervisor.Build, available []cloudhypervisor.Build, needs []Need) (older []cloudhypervisor.Build) {
	for _, need := range needs {
		builds := slices.Concat([]cloudhypervisor.Build{current}, older, available)
		i := slices.IndexFunc(builds, func(b cloudhypervisor.Build) bool { return b.Digest == need.Build })
		if i < 0 {
			i = slices.IndexFunc(builds, func(b cloudhypervisor.Build) bool {
				return vmm.Release(CloudHypervisor, b.Version) == need.Release
			})
		}
		if i > len(older) {
			older = append(older, builds[i])
		}
	}
	return older
}

func dirOf(build cloudhypervisor.Build) string { return build.Version + "-" + build.Digest }

func (c Config) copyIn(build cloudhypervisor.Build) (path string, err error) {
	top := filepath.Join(c.DataDir, keptDir)
	path = filepath.Join(top, dirOf(build), chrelease.Program)
	if build.Path == path {
		return path, nil
	}
	program, err := os.ReadFile(build.Path)
	if err != nil {
		return "", err
	}
	if there, _ := os.ReadFile(path); slices.Equal(there, program) {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	if err := durable.WriteFile(path, program, 0o555); err != nil {
		return "", err
	}
	for _, dir := range []string{top, c.DataDir} {
		if err := durable.Sync(dir); err != nil {
			return "", err
		}
	}
	return path, nil
}

// removeUnneeded removes the copies that are not in use. It spares one that a need names, even if it doesn't run just now.
func (c Config) removeUnneeded(inUse []cloudhypervisor.Build, needs []Need) (err error) {
	for _, path := range c.kept() {
		name := filepath.Base(filepath.Dir(path))
		version, digest, _ := strings.Cut(name, "-")
		release := vmm.Release(CloudHypervisor, version)
		used := slices.ContainsFunc(inUse, func(b cloudhypervisor.Build) bool { return dirOf(b) == name })
		covered := slices.ContainsFunc(inUse, func(b cloudhypervisor.Build) bool { return b.Version == version })
		named := slices.ContainsFunc(needs, func(n Need) bool { return n.Build == digest || n.Release == release && !covered })
		if used || named {
			continue
		}
		c.Log.Info("removing Cloud Hypervisor " + version + ", which nothing needs any more")
		err = errors.Join(err, os.RemoveAll(filepath.Dir(path)))
	}
	if err != nil {
		return fmt.Errorf("remove an old Cloud Hypervisor: %w", err)
	}
	return nil
}
