package assets

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// toolsSuite is newer than the default image's, which has no Compose. It must be one that carriedKeys sign.
	toolsSuite = "trixie"
	// dockerSource names what [setup.buildDocker] makes. A change to that needs a new number, so that setup makes it again.
	dockerSource = "Docker and Git from Debian " + toolsSuite + ", recipe 4"
)

var (
	dockerPackages = []string{
		"docker.io", "docker-cli", "docker-compose", "docker-buildx", "containerd", "runc", "tini", "iptables", "kmod", "liblzma5",
		"git", "fuse3",
	}
	// dockerPrograms has each program's path in a guest, and its path in Debian.
	dockerPrograms = map[string]string{
		wire.ToolsLibexec + "/docker":                  "usr/bin/docker",
		wire.ToolsBin + "/docker-compose":              "usr/libexec/docker/cli-plugins/docker-compose",
		wire.ToolsBin + "/docker-buildx":               "usr/libexec/docker/cli-plugins/docker-buildx",
		wire.ToolsLibexec + "/dockerd":                 "usr/sbin/dockerd",
		wire.ToolsLibexec + "/docker-proxy":            "usr/sbin/docker-proxy",
		wire.ToolsLibexec + "/docker-init":             "usr/bin/tini-static",
		wire.ToolsLibexec + "/containerd":              "usr/bin/containerd",
		wire.ToolsLibexec + "/containerd-shim-runc-v2": "usr/bin/containerd-shim-runc-v2",
		wire.ToolsLibexec + "/runc":                    "usr/sbin/runc",
		wire.ToolsLibexec + "/xtables-nft-multi":       "usr/sbin/xtables-nft-multi",
		wire.ToolsLibexec + "/kmod":                    "usr/bin/kmod",
		wire.ToolsLibexec + "/fusermount3":             "usr/bin/fusermount3",
		wire.GitPath:                                   "usr/bin/git",
		wire.ToolsGit + "/git-remote-https":            "usr/lib/git-core/git-remote-http",
	}
	dockerLinks = map[string]string{
		wire.ToolsBin + "/" + wire.WrapDocker:       wire.AgentPath,
		wire.ToolsBin + "/" + wire.WrapDockerd:      wire.AgentPath,
		wire.ToolsBin + "/" + wire.WrapRunc:         wire.AgentPath,
		wire.ToolsBin + "/" + wire.WrapBuildKitRunc: wire.AgentPath,
		wire.ToolsLibexec + "/iptables":             "xtables-nft-multi",
		wire.ToolsLibexec + "/ip6tables":            "xtables-nft-multi",
		wire.ToolsLibexec + "/modprobe":             "kmod",
	}
	// openedLibraries are those that a program loads as it runs, and so doesn't list.
	openedLibraries = []string{"liblzma.so.5", "libzstd.so.1", "libgcc_s.so.1"}
)

func (s *setup) ensureDocker(ctx context.Context) error {
	if s.Tools != ToolsAuto {
		return nil
	}
	return s.ensureOptional(ctx, "docker", &s.manifest.Docker, dockerSource, "sandboxes have no Docker, builds or mounts", s.buildDocker)
}

func (s *setup) buildDocker(ctx context.Context, out, scratch string) (string, error) {
	s.Log.Info("downloading Docker and Git from Debian's packages")
	apt, err := s.openApt(ctx, scratch, toolsSuite)
	if err != nil {
		return "", err
	}
	root, err := apt.unpackWithDependencies(ctx, dockerPackages...)
	if err != nil {
		return "", err
	}
	b := bundle{debian: root, dir: filepath.Join(scratch, "tools")}
	if err := b.addDocker(); err != nil {
		return "", err
	}
	return dockerSource, packTree(out, b.dir)
}

func (b bundle) addDocker() error {
	if err := b.addLoader(); err != nil {
		return err
	}
	for path, source := range dockerPrograms {
		if err := b.addProgram(path, source); err != nil {
			return fmt.Errorf("add %s: %w", source, err)
		}
	}
	for path, target := range dockerLinks {
		if err := linkInto(onToolsDisk(b.dir, path), target); err != nil {
			return err
		}
	}
	for _, name := range openedLibraries {
		if err := b.addLibrary(name); err != nil {
			return err
		}
	}
	extensions, err := os.ReadDir(filepath.Join(b.debian, debianLibDir, "xtables"))
	if err != nil {
		return err
	}
	for _, extension := range extensions {
		if err := b.addLibrary("xtables/" + extension.Name()); err != nil {
			return err
		}
	}
	return b.addLicenses()
}
