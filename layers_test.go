package warren_test

import (
	"go/parser"
	"go/token"
	"io/fs"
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

func TestNoPackageImportsAHigherOne(t *testing.T) {
	const module = "github.com/warren-sandbox/warren"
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
			if rest, ok := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ok && layer(filepath.Join(".", rest)) > layer(filepath.Dir(path)) {
				t.Errorf("%s imports %s", path, spec.Path.Value)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
