package assets

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images/internal/flatten"
)

const (
	toolsFile = "tools.ext4"
	// ToolsAuto has [Setup] get the programs of the tools disk.
	ToolsAuto = "auto"
)

// onToolsDisk returns where a guest's path is in a directory that will become the tools disk.
func onToolsDisk(dir, guestPath string) string {
	return filepath.Join(dir, strings.TrimPrefix(guestPath, wire.ToolsDir))
}

// ensureOptional installs a part whose absence turns off only one feature, unless the one there has the wanted source.
func (s *setup) ensureOptional(ctx context.Context, kind string, slot **part, source, feature string, build builder) error {
	if *slot != nil && (*slot).Source == source && !s.Refresh {
		return nil
	}
	err := s.install(ctx, kind, slot, build)
	switch {
	case err == nil, ctx.Err() != nil:
	case *slot != nil:
		s.Log.Warn("the part "+kind+" could not be built again, so the old one stays", "error", err)
	default:
		s.Log.Warn(feature+"; run setup again to retry", "error", err)
	}
	return nil
}

// ensureTools joins the programs and the modules of the kernel that guests boot into one disk.
func (s *setup) ensureTools(ctx context.Context) error {
	if s.manifest.Docker == nil && s.manifest.BuildKit == nil {
		return nil
	}
	var names, trees []string
	for _, p := range []*part{s.manifest.Docker, s.manifest.BuildKit, s.manifest.Rclone, s.manifest.Kernel} {
		if p.has(treeFile) {
			names = append(names, p.Dir)
			trees = append(trees, filepath.Join(s.Dir, p.Dir, treeFile))
		}
	}
	source := strings.Join(names, " ")
	build := func(ctx context.Context, out, scratch string) (string, error) {
		s.Log.Info("building the tools disk")
		return source, buildToolsDisk(ctx, filepath.Join(out, toolsFile), scratch, trees)
	}
	return s.ensureOptional(ctx, "tools", &s.manifest.Tools, source, "sandboxes have no Docker and no builds", build)
}

func buildToolsDisk(ctx context.Context, path, dir string, trees []string) error {
	for _, tree := range trees {
		if err := unpackTree(ctx, tree, dir); err != nil {
			return err
		}
	}
	if err := indexModules(ctx, dir); err != nil {
		return err
	}
	layer := flatten.Layer{Name: "tools", Open: func(context.Context) (io.ReadCloser, error) {
		r, w := io.Pipe()
		go func() { _ = w.CloseWithError(writeTree(w, dir)) }()
		return r, nil
	}}
	return flatten.Write(ctx, path, []flatten.Layer{layer}, flatten.DefaultLimits(), nil)
}

// indexModules runs the disk's own depmod, if it has both that and modules.
func indexModules(ctx context.Context, dir string) error {
	kmod := onToolsDisk(dir, wire.ToolsLibexec+"/kmod")
	if _, missing := os.Stat(kmod); missing != nil {
		return nil
	}
	releases, _ := os.ReadDir(onToolsDisk(dir, wire.ToolsModules))
	for _, release := range releases {
		// The host's own depmod.d must not shape the index.
		args := []string{"--argv0", "depmod", kmod, "--config", os.DevNull, "--basedir", dir, "--moduledir", "lib/modules", release.Name()}
		if err := runWithLibraries(ctx, onToolsDisk(dir, wire.ToolsLib), args...); err != nil {
			return err
		}
	}
	return nil
}
