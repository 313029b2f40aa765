package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/google/jsonschema-go/jsonschema"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// tool adds itself to a server.
type tool func(*sdk.Server)

// result is what a tool gives the model.
type result = *sdk.CallToolResult

// effect tells a host how much care a tool calls for.
type effect int

const (
	reads effect = iota
	adds
	destroys
	// runs is for what may do anything and reach the network: the model's own code, and links to it.
	runs
)

// about describes a tool.
type about struct {
	name, title, description string
	effect                   effect
	// arguments has the description of each argument for which a struct tag is too short.
	arguments map[string]string
	// numbers has the range of each argument that is a number.
	numbers map[string]number
	// choices has the values of each argument that takes only a few, the default first.
	choices map[string][]any
}

// number is a range. One whose default is outside it has none.
type number struct{ least, most, byDefault int64 }

// anyOffset goes as far as JSON's numbers are exact.
var anyOffset = map[string]number{"offset": {most: 1<<53 - 1}}

// define makes a tool whose arguments are the fields of Args. The SDK checks them, fills in their defaults,
// and gives the model any error as the call's result.
func define[Args any](a about, call func(Caller, context.Context, Args) (result, error)) tool {
	return func(s *sdk.Server) {
		schema, err := jsonschema.For[Args](nil)
		if err != nil {
			panic(fmt.Sprintf("the arguments of %s: %v", a.name, err))
		}
		for name, description := range a.arguments {
			schema.Properties[name].Description = description
		}
		for name, n := range a.numbers {
			p := schema.Properties[name]
			p.Minimum, p.Maximum = new(float64(n.least)), new(float64(n.most))
			if n.byDefault >= n.least {
				p.Default = strconv.AppendInt(nil, n.byDefault, 10)
			}
		}
		for name, values := range a.choices {
			p := schema.Properties[name]
			p.Enum = values
			p.Default, _ = json.Marshal(values[0])
		}
		sdk.AddTool(s, &sdk.Tool{
			Name: a.name, Title: a.title, Description: a.description, InputSchema: schema,
			Annotations: &sdk.ToolAnnotations{
				ReadOnlyHint:    a.effect == reads,
				DestructiveHint: new(a.effect >= destroys),
				OpenWorldHint:   new(a.effect == runs),
			},
		}, func(ctx context.Context, _ *sdk.CallToolRequest, args Args) (result, any, error) {
			c := ctx.Value(callerKey{}).(Caller)
			if in, ok := any(args).(interface{ sandbox() string }); ok {
				if err := c.mayEnter(ctx, in.sandbox()); err != nil {
					return nil, nil, err
				}
			}
			r, err := call(c, ctx, args)
			if err != nil && ctx.Err() != nil {
				err = fmt.Errorf("the call was cut off, and may have had its effect: %w", context.Cause(ctx))
			}
			return r, nil, err
		})
	}
}

// say returns a result with a block of text for each part.
func say(parts ...string) result {
	r := &sdk.CallToolResult{}
	for _, part := range parts {
		r.Content = append(r.Content, &sdk.TextContent{Text: part})
	}
	return r
}

func sayf(format string, args ...any) result { return say(fmt.Sprintf(format, args...)) }
