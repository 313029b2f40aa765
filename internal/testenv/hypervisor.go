package testenv

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/internal/chrelease"
)

// Hypervisor returns the Cloud Hypervisor on PATH, and its release.
func Hypervisor(t testing.TB) (path, version string) {
	t.Helper()
	if VMM() != chrelease.Program {
		t.Skip("needs Cloud Hypervisor; run `sudo make test-lab-releases`")
	}
	path, err := exec.LookPath(chrelease.Program)
	Must(t, err)
	version, err = chrelease.Of(t.Context(), path)
	Must(t, err)
	return path, version
}

// RenamedHypervisor returns a copy of [Hypervisor] that calls itself the next minor release.
func RenamedHypervisor(t testing.TB) (path, version string) {
	t.Helper()
	original, was := Hypervisor(t)
	program, err := os.ReadFile(original)
	Must(t, err)
	version = was[:len(was)-1] + string(was[len(was)-1]+1)
	path = filepath.Join(t.TempDir(), chrelease.Program)
	Must(t, os.WriteFile(path, bytes.ReplaceAll(program, []byte(was), []byte(version)), 0o755))
	return path, version
}

// Impostor returns a program that says it is the preferred release, and does nothing else. It is the test's own.
func Impostor(t testing.TB) string {
	t.Helper()
	program, err := os.ReadFile("/proc/self/exe")
	Must(t, err)
	path := filepath.Join(t.TempDir(), chrelease.Program)
	Must(t, os.WriteFile(path, program, 0o755))
	return path
}

func init() {
	if filepath.Base(os.Args[0]) == chrelease.Program {
		fmt.Println(chrelease.Program, chrelease.Preferred.Version)
		os.Exit(0)
	}
}
