package interp_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp"
)

func TestDeclarations(t *testing.T) {
	got, err := interp.Declarations([]interp.Tool{
		{Name: "web.search", Description: "Finds */ pages.", InputSchema: []byte(searchSchema), OutputSchema: []byte(`{"type": "array", "items": {"type": "string"}}`)},
		{Name: "web.get-page"},
		{Name: "tree", InputSchema: []byte(`{"$ref": "#/$defs/node", "$defs": {"node": {"properties": {
			"kind": {"enum": ["a", 1], "description": "Which."}, "below": {"type": "array", "items": {"$ref": "#/$defs/node"}},
			"a b": {"anyOf": [{"type": "null"}, {"type": "object", "additionalProperties": {"type": "boolean"}}]}}}}}`)},
	})
	testenv.Must(t, err)
	testenv.Equal(t, "the declarations", got, `declare const tools: {
  tree(args?: {
    "a b"?: null | Record<string, boolean>;
    below?: unknown[];
    /** Which. */
    kind?: "a" | 1;
  }): Promise<unknown>;
  web: {
    "get-page"(args?: unknown): Promise<unknown>;
    /** Finds *\/ pages. */
    search(args: {
      query: string;
      limit?: number;
    }): Promise<string[]>;
  };
};
`)
}

func TestASchemaThatDoublesAtEachReferenceIsDeclaredInBoundedSpace(t *testing.T) {
	var defs []string
	for i := range 40 {
		defs = append(defs, fmt.Sprintf(`"d%d": {"properties": {"a": {"$ref": "#/$defs/d%[2]d"}, "b": {"$ref": "#/$defs/d%[2]d"}}}`, i, i+1))
	}
	got, err := interp.Declarations([]interp.Tool{{Name: "t", InputSchema: []byte(`{"$ref": "#/$defs/d0", "$defs": {"d40": {"const": "` + strings.Repeat("x", 9000) + `"}, ` + strings.Join(defs, ",") + `}}`)}})
	testenv.Must(t, err)
	testenv.Equal(t, "it is under 100 kB", len(got) < 1e5, true)
}

func TestBadToolsAreRefused(t *testing.T) {
	for says, tools := range map[string][]interp.Tool{
		`"two words" can't name`: {{Name: "two words"}},
		`"" can't name`:          {{}},
		"two tools are named a":  {{Name: "a"}, {Name: "a"}},
		"both a tool and":        {{Name: "a"}, {Name: "a.b"}},
		"not JSON":               {{Name: "a", InputSchema: []byte(`{`)}},
		"/type":                  {{Name: "a", InputSchema: []byte(`{"type": "text"}`)}},
		"multipleOf":             {{Name: "a", InputSchema: []byte(`{"$ref": "#/definitions/a", "definitions": {"a": {"multipleOf": 0}}}`)}},
		"only to its own parts":  {{Name: "a", InputSchema: []byte(`{"$ref": "file:///etc/passwd"}`)}},
		"output schema of a":     {{Name: "a", OutputSchema: []byte(`7`)}},
	} {
		_, err := interp.Declarations(tools)
		testenv.Fails(t, err, warren.ErrInvalid, says)
	}
}
