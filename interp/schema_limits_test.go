package interp_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp"
)

// nestedSchema has that many objects inside each other.
func nestedSchema(depth int) string {
	return strings.Repeat(`{"items":`, depth-1) + `{}` + strings.Repeat(`}`, depth-1)
}

// members joins count copies of a format, which gets each one's number and the next.
func members(count int, format string) string {
	all := make([]string, count)
	for i := range all {
		all[i] = strings.NewReplacer("THIS", fmt.Sprint(i), "NEXT", fmt.Sprint(i+1)).Replace(format)
	}
	return strings.Join(all, ",")
}

func wideSchema(properties int) string {
	return `{"properties": {` + members(properties, `"pTHIS": {"type": "string"}`) + `}}`
}

func doublingSchema(levels int) string {
	return fmt.Sprintf(`{"properties": {"p": {"$ref": "#/$defs/d0"}}, "$defs": {%s, "d%d": {"type": "string"}}}`,
		members(levels, `"dTHIS": {"allOf": [{"$ref": "#/$defs/dNEXT"}, {"$ref": "#/$defs/dNEXT"}]}`), levels)
}

func toolsWith(count int, schema string) (tools []interp.Tool) {
	for i := range count {
		tools = append(tools, interp.Tool{Name: fmt.Sprint("t", i), InputSchema: []byte(schema)})
	}
	return tools
}

func TestASchemaThatWouldBeSlowIsRefusedWithItsLimit(t *testing.T) {
	for _, c := range []struct {
		tools []interp.Tool
		says  string
	}{
		{toolsWith(1, nestedSchema(65)), "deeper than the limit of 64"},
		{toolsWith(1, nestedSchema(5000)), "deeper than the limit of 64"},
		{toolsWith(1, `{"const": `+strings.Repeat("[", 9000)), "deeper than the limit of 64"},
		{[]interp.Tool{{Name: "t0", OutputSchema: []byte(nestedSchema(5000))}}, "output schema of t0 is too complex"},
		{toolsWith(1, wideSchema(2047)), "limit of 2048 objects"},
		{toolsWith(1, `{"anyOf": [`+members(9000, "true")+`]}`), "limit of 2048 objects"},
		{toolsWith(17, wideSchema(2000)), "limit of 32768 objects"},
		{toolsWith(1, `{"description": "`+strings.Repeat("x", 256<<10)+`"}`), "limit of 256 KiB"},
		{toolsWith(1, `{"properties": {"`+strings.Repeat("x", 3000)+`": {}}}`), "limit of 2048 bytes"},
		{toolsWith(1, `{"multipleOf": 1e-999999}`), "limit of 400 digits"},
		{toolsWith(1, `{"maximum": 1E+99999999999999999999}`), "limit of 400 digits"},
		{toolsWith(1, `{"pattern": "`+strings.Repeat("a{1000}", 300)+`"}`), "patterns are over the limit"},
		{toolsWith(1, `{"patternProperties": {`+members(300, `"(THIS){1000}": {}`)+`}}`), "patterns are over the limit"},
		{toolsWith(1, doublingSchema(40)), "limit of 16384 subschemas"},
		{toolsWith(1, `{"anyOf": [{"type": "null"}, {"$ref": "#"}]}`), "leads back to itself"},
	} {
		_, err := interp.Declarations(c.tools)
		testenv.Fails(t, err, warren.ErrInvalid, c.says)
	}
}

func TestSchemasUpToTheLimitsAreTaken(t *testing.T) {
	ordinary := `{"type": "object", "additionalProperties": false, "properties": {
		"pattern": {"type": "string", "pattern": "^[a-z0-9._-]{1,64}@[a-z.]{1,255}$"}, "n": {"maximum": 1.7976931348623157e308},
		"child": {"anyOf": [{"type": "null"}, {"$ref": "#"}]}}}`
	for _, tools := range [][]interp.Tool{
		toolsWith(1, nestedSchema(64)), toolsWith(1, wideSchema(2046)), toolsWith(1, doublingSchema(10)), toolsWith(256, ordinary),
	} {
		_, err := interp.Declarations(tools)
		testenv.Must(t, err)
	}
}

func TestAStateThatHasADeepSchemaStillOpens(t *testing.T) {
	saved := start(t, later("deep")).save()
	config := later("deep")
	config.Tools[0].InputSchema = []byte(nestedSchema(100))
	testenv.Equal(t, "pending calls", len(restore(t, saved, config).eval(`await tools.deep([])`).Pending), 1)

	_, err := engine(t).New(config)
	testenv.Fails(t, err, warren.ErrInvalid, "deeper than the limit")
}
