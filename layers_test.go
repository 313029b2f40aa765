package warren_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// layers holds the top directories, lowest first. Each may import only itself and those before it.
var layers = []string{
	".", "internal", "sandbox", "interp", "client", "guest", "cowfs", "images", "cluster", "node", "proxy", "control", "api",
	"server", "bench", "cli", "cmd", "e2e",
}

const module = "github.com/warren-sandbox/warren"

func TestNoPackageImportsAHigherOne(t *testing.T) {
	layer := func(path string) int {
		top, _, _ := strings.Cut(path, "/")
		if !slices.Contains(layers, top) {
			t.Fatalf("%s has no place among the layers", path)
		}
		return slices.Index(layers, top)
	}
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		// Running a node for a test takes its client.
		if path == ".cache" || path == "internal/nodeproc" {
			return fs.SkipDir
		}
		if err != nil || entry.IsDir() || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			rest, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if ours && layer(filepath.Join(".", rest)) > layer(filepath.Dir(path)) {
				t.Errorf("%s imports %s", path, spec.Path.Value)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyItsOwnProgramLinksTheBenchmark(t *testing.T) {
	for program, want := range map[string]bool{"./cmd/warren": false, "./cmd/warren-bench": true} {
		packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", program).Output()
		if err != nil {
			t.Fatalf("list what %s links: %v", program, err)
		}
		links := slices.Contains(strings.Fields(string(packages)), module+"/bench")
		if links != want {
			t.Errorf("%s links the benchmark: %t, and that should be %t", program, links, want)
		}
	}
}
