package assets

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Debian's Go only fetches the toolchain that is asked for, so every machine compiles the same bytes.
const (
	goPackage = "golang-1.24-go"
	goProgram = "usr/lib/go-1.24/bin/go"
)

// inheritedByGo are the host's variables about reaching a module proxy.
var inheritedByGo = []string{"GOPROXY", "GOSUMDB", "GONOSUMDB", "GOAUTH", "NETRC", "SSL_CERT_FILE", "SSL_CERT_DIR"}

// compiler runs Go, which keeps all its files under scratch.
type compiler struct {
	program, scratch string
	// toolchain is GOTOOLCHAIN.
	toolchain string
}

func newCompiler(ctx context.Context, apt *aptRoot, scratch, toolchain string) (compiler, error) {
	root, err := apt.unpack(ctx, goPackage)
	return compiler{program: filepath.Join(root, goProgram), scratch: scratch, toolchain: toolchain}, err
}

func (c compiler) run(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, c.program, args...)
	cmd.Dir = c.scratch
	cmd.Env = append(cleanEnv(c.scratch),
		"GOPATH="+filepath.Join(c.scratch, "go"), "GOCACHE="+filepath.Join(c.scratch, "cache"), "GOENV=off", "GOWORK=off", "GOFLAGS=-modcacherw",
		// Compiling is a quarter quicker if the compiler collects less garbage.
		"GOTOOLCHAIN="+c.toolchain, "CGO_ENABLED=0", "GOGC=400")
	for _, name := range inheritedByGo {
		if value := os.Getenv(name); value != "" {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	return output(cmd)
}

// download returns the directory of a module. sum covers its files, and through its go.sum all that it depends on.
func (c compiler) download(ctx context.Context, source, sum string) (dir string, _ error) {
	described, err := c.run(ctx, "mod", "download", "-json", source)
	var module struct{ Dir, Sum, Error string }
	_ = json.Unmarshal([]byte(described), &module)
	if err != nil {
		return "", fmt.Errorf("download %s: %w%s", source, err, module.Error)
	}
	if module.Sum != sum {
		return "", fmt.Errorf("%s has the sum %s, and should have %s", source, module.Sum, sum)
	}
	return module.Dir, nil
}

// build compiles packages of the module in dir.
func (c compiler) build(ctx context.Context, dir, out, linkerFlags string, packages ...string) error {
	args := []string{
		"build", "-C", dir, "-mod=readonly", "-trimpath", "-buildvcs=false", "-gcflags=all=-dwarf=false", "-ldflags=-s -w " + linkerFlags,
		"-o", out,
	}
	_, err := c.run(ctx, append(args, packages...)...)
	return err
}
