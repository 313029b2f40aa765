package assets

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// aptRoot is a directory in which apt downloads and verifies one suite's packages. The host's own apt state is neither read nor changed.
type aptRoot struct {
	dir, settings string
}

// openApt fills the empty directory dir with a suite's lists of packages.
func (s *setup) openApt(ctx context.Context, dir, suite string) (*aptRoot, error) {
	for _, sub := range []string{
		"etc/apt/apt.conf.d", "etc/apt/preferences.d", "etc/apt/sources.list.d",
		"var/lib/apt/lists/partial", "var/cache/apt/archives/partial",
	} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o755); err != nil {
			return nil, err
		}
	}
	own := fmt.Sprintf("Dir \"%s\";\nDir::State::status \"/dev/null\";\n", dir)
	settings, _, err := s.writeAptFiles(ctx, filepath.Join(dir, "etc/apt"), suite, own)
	if err != nil {
		return nil, err
	}
	a := &aptRoot{dir: dir, settings: settings}
	_, err = a.run(ctx, "apt-get", "-qq", "update")
	return a, s.explainUnknownKey(err)
}

// run runs a program in the directory that packages are downloaded to.
func (a *aptRoot) run(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = filepath.Join(a.dir, "var/cache/apt/archives")
	cmd.Env = append(cleanEnv(a.dir), "APT_CONFIG="+a.settings)
	return output(cmd)
}

// unpack returns a directory with the files of some packages.
func (a *aptRoot) unpack(ctx context.Context, packages ...string) (root string, err error) {
	if _, err := a.run(ctx, "apt-get", append([]string{"-qq", "download"}, packages...)...); err != nil {
		return "", err
	}
	return a.extract(ctx)
}

// unpackWithDependencies is [aptRoot.unpack] with all that the packages depend on.
func (a *aptRoot) unpackWithDependencies(ctx context.Context, packages ...string) (root string, err error) {
	args := append([]string{"-qq", "install", "--download-only", "--no-install-recommends"}, packages...)
	if _, err := a.run(ctx, "apt-get", args...); err != nil {
		return "", err
	}
	return a.extract(ctx)
}

func (a *aptRoot) extract(ctx context.Context) (root string, err error) {
	root = filepath.Join(a.dir, "root")
	archives, err := os.ReadDir(filepath.Join(a.dir, "var/cache/apt/archives"))
	if err != nil {
		return "", err
	}
	for _, archive := range archives {
		if filepath.Ext(archive.Name()) != ".deb" {
			continue
		}
		if _, err := a.run(ctx, "dpkg-deb", "--extract", archive.Name(), root); err != nil {
			return "", err
		}
	}
	return root, nil
}
