package warren_test

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// statedLimit matches a link like [1 MiB](../api "maxBody"), whose title is a constant of that package.
var statedLimit = regexp.MustCompile(`\[([\d,]+) ?(\w*)\]\(\.\./(\S+) "(\w+)"\)`)

// units has those of the page, and those of the code.
var units = map[string]int64{
	"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40,
	"s": int64(time.Second), "min": int64(time.Minute), "h": int64(time.Hour), "days": int64(24 * time.Hour),
	"Second": int64(time.Second), "Minute": int64(time.Minute), "Hour": int64(time.Hour),
}

func TestTheStatedLimitsAreThoseOfTheCode(t *testing.T) {
	page, err := os.ReadFile("docs/limits.md")
	testenv.Must(t, err)
	stated, packages := statedLimit.FindAllStringSubmatch(string(page), -1), map[string]declarations{}
	testenv.Equal(t, "the links that were understood", len(stated), strings.Count(string(page), `")`))
	for _, link := range stated {
		figure, unit, dir, name := link[1], link[2], link[3], link[4]
		if packages[dir] == nil {
			packages[dir] = declarationsIn(t, dir)
		}
		n, _ := strconv.ParseInt(strings.ReplaceAll(figure, ",", ""), 10, 64)
		testenv.Equal(t, link[0], packages[dir].value(ast.NewIdent(name)).String(), strconv.FormatInt(n*units[unit], 10))
	}
}

// declarations has a package's constants by name.
type declarations map[string]ast.Expr

func declarationsIn(t *testing.T, dir string) declarations {
	found := declarations{}
	paths, _ := filepath.Glob(filepath.Join(dir, "*.go"))
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		testenv.Must(t, err)
		for _, decl := range file.Decls {
			if group, ok := decl.(*ast.GenDecl); ok && group.Tok == token.CONST {
				for _, spec := range group.Specs {
					for i, value := range spec.(*ast.ValueSpec).Values {
						found[spec.(*ast.ValueSpec).Names[i].Name] = value
					}
				}
			}
		}
	}
	return found
}

func (d declarations) value(e ast.Expr) constant.Value {
	switch e := e.(type) {
	case *ast.BasicLit:
		return constant.MakeFromLiteral(e.Value, e.Kind, 0)
	case *ast.Ident:
		return d.value(d[e.Name])
	case *ast.SelectorExpr:
		return constant.MakeInt64(units[e.Sel.Name])
	case *ast.BinaryExpr:
		if by, _ := constant.Uint64Val(d.value(e.Y)); e.Op == token.SHL {
			return constant.Shift(d.value(e.X), e.Op, uint(by))
		}
		return constant.BinaryOp(d.value(e.X), e.Op, d.value(e.Y))
	}
	return constant.MakeUnknown()
}
