package drivers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren/internal/chrelease"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor"
)

// keptDir, in the data directory, has a directory for each build that the node keeps, like v53.0-0123456789abcdef.
const keptDir = "hypervisors"

// Identify describes the program at path.
func Identify(ctx context.Context, path string) (cloudhypervisor.Build, error) {
	version, err := chrelease.Of(ctx, path)
	if err != nil {
		return cloudhypervisor.Build{}, err
	}
	digest, err := digestOf(path)
	return cloudhypervisor.Build{Path: path, Version: version, Digest: digest}, err
}

// identify takes the node's own copies by their names, since its data directory may let nothing be run outside a jail.
func (c Config) identify(ctx context.Context, path string) (cloudhypervisor.Build, error) {
	dir := filepath.Dir(path)
	if filepath.Dir(dir) != filepath.Join(c.DataDir, keptDir) {
		return Identify(ctx, path)
	}
	version, digest, _ := strings.Cut(filepath.Base(dir), "-")
	actual, err := digestOf(path)
	if err == nil && actual != digest {
		err = fmt.Errorf("%s is damaged", path)
	}
	return cloudhypervisor.Build{Path: path, Version: version, Digest: digest}, err
}

func digestOf(path string) (string, error) {
	program, err := os.ReadFile(path)
	sum := sha256.Sum256(program)
	return fmt.Sprintf("%x", sum[:8]), err
}

// Candidates lists the programs that could run new machines, the most wanted first: the one that
// setup was last given or got, those that the node has run before, the fallback, and the one on PATH.
// PATH comes first if setup has none.
func (c Config) Candidates() []string {
	onPath, _ := exec.LookPath(chrelease.Program)
	paths := []string{c.Assets.Hypervisor}
	if c.Assets.Hypervisor == "" && c.Assets.Fallback == "" {
		paths = []string{onPath}
	}
	paths = slices.Concat(paths, c.kept(), []string{c.Assets.Fallback, onPath})
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// kept lists the node's own copies, the newest release first.
func (c Config) kept() (paths []string) {
	if c.DataDir == "" {
		return nil
	}
	dir := filepath.Join(c.DataDir, keptDir)
	names, _ := fs.Glob(os.DirFS(dir), "v*-*/"+chrelease.Program)
	slices.SortStableFunc(names, func(a, b string) int {
		versionA, _, _ := strings.Cut(a, "-")
		versionB, _, _ := strings.Cut(b, "-")
		return chrelease.Compare(versionB, versionA)
	})
	for _, name := range names {
		paths = append(paths, filepath.Join(dir, name))
	}
	return paths
}
