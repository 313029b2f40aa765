package assets

import (
	"context"
	"path/filepath"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	buildKitModule  = "github.com/moby/buildkit"
	buildKitVersion = "v0.34.2"
	buildKitSum     = "h1:fXgOe79JW5zJNDumRtwTemOklLX66otQokObUXuiGJo="
	buildKitSource  = buildKitModule + "@" + buildKitVersion
)

func (s *setup) ensureBuildKit(ctx context.Context) error {
	current := s.manifest.BuildKit != nil && s.manifest.BuildKit.Source == buildKitSource
	// Its version is fixed, so a refresh would only compile the same bytes.
	if s.Tools != ToolsAuto || current {
		return nil
	}
	const feature = "`warren build` and the SDKs' Dockerfile builds are off"
	return s.ensureOptional(ctx, "buildkit", &s.manifest.BuildKit, buildKitSource, feature, s.buildBuildKit)
}

// buildBuildKit compiles BuildKit, which Debian doesn't package.
func (s *setup) buildBuildKit(ctx context.Context, out, scratch string) (string, error) {
	s.Log.Info("compiling BuildKit "+buildKitVersion+", which takes a few minutes", "module", buildKitModule)
	apt, err := s.openApt(ctx, scratch, toolsSuite)
	if err != nil {
		return "", err
	}
	c, err := newCompiler(ctx, apt, scratch, "auto")
	if err != nil {
		return "", err
	}
	dir, err := c.download(ctx, buildKitSource, buildKitSum)
	if err != nil {
		return "", err
	}
	tools := filepath.Join(scratch, "tools")
	version := "-X " + buildKitModule + "/version.Version=" + buildKitVersion
	if err := c.build(ctx, dir, onToolsDisk(tools, wire.ToolsBin)+"/", version, "./cmd/buildkitd", "./cmd/buildctl"); err != nil {
		return "", err
	}
	if err := copyInto(filepath.Join(tools, "licenses", "buildkit"), filepath.Join(dir, "LICENSE"), 0o644); err != nil {
		return "", err
	}
	return buildKitSource, packTree(out, tools)
}
