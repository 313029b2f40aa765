package interp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/interp/internal/schema"
)

// Tool is a function that a script calls as `await tools.name(args)`.
type Tool struct {
	// Name is words of letters, digits, _, $ and -, with dots between them.
	Name        string
	Description string
	// InputSchema is a JSON Schema that the arguments must match. Nil accepts any.
	InputSchema json.RawMessage
	// OutputSchema serves the declarations, and is not checked.
	OutputSchema json.RawMessage
	// Call makes the call, in a goroutine of its own, and returns a value to marshal as JSON. Its
	// context ends with the evaluation. If Call is nil the call is pending, for [Interpreter.Resume].
	Call func(ctx context.Context, args json.RawMessage) (any, error)
}

type tool struct {
	Tool
	input *schema.Schema
}

// toolset has the tools by name.
type toolset map[string]tool

var toolName = regexp.MustCompile(`^[A-Za-z_$][\w$-]*(\.[A-Za-z_$][\w$-]*)*$`)

// CheckSchemaSizes refuses tools whose schemas are too deep or too large, without compiling them.
// [Engine.New] and [Declarations] begin with it. [Engine.Restore] and [Interpreter.Fork] don't,
// so that they take the tools that a state already has.
func CheckSchemaSizes(tools []Tool) error {
	var budget schema.Budget
	for _, t := range tools {
		if err := budget.Spend(t.InputSchema); err != nil {
			return warren.Invalidf("tools", "the input schema of %.128s is too complex: %w", t.Name, err)
		}
		if err := budget.Spend(t.OutputSchema); err != nil {
			return warren.Invalidf("tools", "the output schema of %.128s is too complex: %w", t.Name, err)
		}
	}
	return nil
}

// compileNew is compile within the limits on schemas.
func compileNew(tools []Tool) (toolset, error) {
	if err := CheckSchemaSizes(tools); err != nil {
		return nil, err
	}
	set, err := compile(tools)
	if err != nil {
		return nil, err
	}
	for _, t := range tools {
		if err := set[t.Name].input.CheckReferences(); err != nil {
			return nil, warren.Invalidf("tools", "the input schema of %s is too complex: %w", t.Name, err)
		}
	}
	return set, nil
}

func compile(tools []Tool) (toolset, error) {
	set := toolset{}
	for _, t := range tools {
		if len(t.Name) > 128 || !toolName.MatchString(t.Name) {
			return nil, warren.Invalidf("tools",
				"%.140q can't name a tool: use up to 128 letters, digits, _, $, - and dots, and begin each word with a letter", t.Name)
		}
		if _, taken := set[t.Name]; taken {
			return nil, warren.Invalidf("tools", "two tools are named %s", t.Name)
		}
		input, err := schema.Compile(t.InputSchema)
		if err != nil {
			return nil, warren.Invalidf("tools", "the input schema of %s is not valid: %w", t.Name, err)
		}
		set[t.Name] = tool{t, input}
	}
	for name := range set {
		for i, c := range name {
			if _, taken := set[name[:i]]; taken && c == '.' {
				return nil, warren.Invalidf("tools", "%s can't be both a tool and the group that %s is in", name[:i], name)
			}
		}
	}
	return set, nil
}

func (s toolset) names() []string { return slices.Sorted(maps.Keys(s)) }

// Declarations returns TypeScript that declares the tools, for a prompt.
func Declarations(tools []Tool) (string, error) {
	set, err := compileNew(tools)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	out.WriteString("declare const tools: {\n")
	// open has the groups that the last tool was in. Sorting keeps a group's names together.
	var open []string
	indent := func() string { return strings.Repeat("  ", len(open)+1) }
	leave := func(groups []string) {
		for len(open) > len(groups) || !slices.Equal(open, groups[:len(open)]) {
			open = open[:len(open)-1]
			out.WriteString(indent() + "};\n")
		}
	}
	for _, name := range set.names() {
		t := set[name]
		path := strings.Split(name, ".")
		output, err := schema.Compile(t.OutputSchema)
		if err != nil {
			return "", warren.Invalidf("tools", "the output schema of %s is not valid: %w", name, err)
		}
		groups, last := path[:len(path)-1], path[len(path)-1]
		leave(groups)
		for _, group := range groups[len(open):] {
			out.WriteString(indent() + schema.Key(group) + ": {\n")
			open = append(open, group)
		}
		args := "args"
		// A check that is long enough to tick isn't worth finishing for this.
		if t.input.Check([]byte("{}"), func() error { return errors.ErrUnsupported }) == nil {
			args = "args?"
		}
		fmt.Fprintf(&out, "%s%s%s(%s: %s): Promise<%s>;\n", schema.Comment(t.Description, indent()),
			indent(), schema.Key(last), args, t.input.TypeScript(indent()), output.TypeScript(indent()))
	}
	leave(nil)
	return out.String() + "};\n", nil
}
