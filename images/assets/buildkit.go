package assets

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	buildKitModule  = "github.com/moby/buildkit"
	buildKitVersion = "v0.34.2"
	// buildKitSum covers the module's files, and through its go.sum all that it depends on.
	buildKitSum    = "h1:fXgOe79JW5zJNDumRtwTemOklLX66otQokObUXuiGJo="
	buildKitSource = buildKitModule + "@" + buildKitVersion

	// Debian's Go only fetches the toolchain that the module asks for, so every machine compiles the same bytes.
	goPackage = "golang-1.24-go"
	goProgram = "usr/lib/go-1.24/bin/go"
)

// inheritedByGo are the host's variables about reaching a module proxy.
var inheritedByGo = []string{"GOPROXY", "GOSUMDB", "GONOSUMDB", "GOAUTH", "NETRC", "SSL_CERT_FILE", "SSL_CERT_DIR"}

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
	root, err := apt.unpack(ctx, goPackage)
	if err != nil {
		return "", err
	}
	runGo := func(args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, filepath.Join(root, goProgram), args...)
		cmd.Dir = scratch
		cmd.Env = goEnv(scratch)
		return output(cmd)
	}
	described, err := runGo("mod", "download", "-json", buildKitSource)
	var module struct{ Dir, Sum, Error string }
	_ = json.Unmarshal([]byte(described), &module)
	if err != nil {
		return "", fmt.Errorf("download %s: %w%s", buildKitSource, err, module.Error)
	}
	if module.Sum != buildKitSum {
		return "", fmt.Errorf("%s has the sum %s, and should have %s", buildKitSource, module.Sum, buildKitSum)
	}
	tools := filepath.Join(scratch, "tools")
	_, err = runGo("build", "-C", module.Dir, "-mod=readonly", "-trimpath", "-buildvcs=false", "-gcflags=all=-dwarf=false",
		"-ldflags=-s -w -X "+buildKitModule+"/version.Version="+buildKitVersion,
		"-o", onToolsDisk(tools, wire.ToolsBin)+"/", "./cmd/buildkitd", "./cmd/buildctl")
	if err != nil {
		return "", err
	}
	if err := copyInto(filepath.Join(tools, "licenses", "buildkit"), filepath.Join(module.Dir, "LICENSE"), 0o644); err != nil {
		return "", err
	}
	return buildKitSource, packTree(out, tools)
}

// goEnv has Go keep all its files under dir.
func goEnv(dir string) []string {
	env := append(cleanEnv(dir),
		"GOPATH="+filepath.Join(dir, "go"), "GOCACHE="+filepath.Join(dir, "cache"), "GOENV=off", "GOWORK=off", "GOFLAGS=-modcacherw",
		// Compiling is a quarter quicker if the compiler collects less garbage.
		"GOTOOLCHAIN=auto", "CGO_ENABLED=0", "GOGC=400")
	for _, name := range inheritedByGo {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}
