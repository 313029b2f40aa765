package warren_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

const maxColumns = 140

// TestEachLineIsOneStep checks the rules of docs/development.md that no linter has.
func TestEachLineIsOneStep(t *testing.T) {
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if path == ".cache" {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") && !entry.IsDir() {
			checkStyle(t, path)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func checkStyle(t *testing.T, path string) {
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, path, source, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	if ast.IsGenerated(file) {
		return
	}
	for i, line := range strings.Split(string(source), "\n") {
		if utf8.RuneCountInString(line) > maxColumns {
			t.Errorf("%s:%d: the line is over %d columns", path, i+1, maxColumns)
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		if fault := styleFault(node); fault != "" {
			t.Errorf("%s:%d: %s", path, files.Position(node.Pos()).Line, fault)
		}
		return true
	})
}

func styleFault(node ast.Node) string {
	const hidden = "the header hides a step; give it a line of its own"
	switch n := node.(type) {
	case *ast.IfStmt:
		if hidesStep(n.Init, n.Cond) {
			return hidden
		}
	case *ast.SwitchStmt:
		if hidesStep(n.Init, conditions(n)...) {
			return hidden
		}
	case *ast.CallExpr:
		name := types.ExprString(n.Fun)
		if (name == "cmp.Or" || name == "errors.Join") && countActingCalls(n.Args) > 1 {
			return name + " makes every call, whatever the first returns; put each on a line of its own"
		}
	}
	return ""
}

// hidesStep reports whether a header's statement does anything but set a value that its conditions test.
func hidesStep(init ast.Stmt, conditions ...ast.Expr) bool {
	if init == nil {
		return false
	}
	assignment, ok := init.(*ast.AssignStmt)
	if !ok || assignment.Tok != token.DEFINE && assignment.Tok != token.ASSIGN {
		return true
	}
	for _, condition := range conditions {
		for node := range ast.Preorder(condition) {
			name, ok := node.(*ast.Ident)
			isSet := func(target ast.Expr) bool { return types.ExprString(target) == name.Name }
			if ok && slices.ContainsFunc(assignment.Lhs, isSet) {
				return false
			}
		}
	}
	return true
}

func conditions(s *ast.SwitchStmt) []ast.Expr {
	if s.Tag != nil {
		return []ast.Expr{s.Tag}
	}
	var all []ast.Expr
	for _, clause := range s.Body.List {
		all = append(all, clause.(*ast.CaseClause).List...)
	}
	return all
}

// pureCalls are prefixes of the functions that only compute a value.
var pureCalls = []string{
	"cmp.", "strings.", "bytes.", "slices.", "fmt.", "errors.", "filepath.", "context.Cause", "ctx.Err", "os.Getenv", "warren.Errorf",
	"len", "int", "uint", "string", "min", "max", "time.Duration",
}

func countActingCalls(args []ast.Expr) int {
	count := 0
	for _, arg := range args {
		call, ok := arg.(*ast.CallExpr)
		if !ok {
			continue
		}
		name := types.ExprString(call.Fun)
		pure := slices.ContainsFunc(pureCalls, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		if !pure && !strings.HasSuffix(name, ".Compare") && !strings.HasSuffix(name, ".Get") {
			count++
		}
	}
	return count
}
