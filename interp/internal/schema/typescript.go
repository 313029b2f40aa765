package schema

import (
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const unknown = "unknown"

// TypeScript returns a type that admits all that the schema does. Its lines after the first begin with indent.
func (s *Schema) TypeScript(indent string) string {
	if s == nil {
		return unknown
	}
	// References are written out, so a small schema could otherwise make an endless type.
	return (&printer{budget: 4<<10 + 4*s.textBytes}).typeOf(s.compiled, indent)
}

var identifier = regexp.MustCompile(`^[A-Za-z_$][\w$]*$`)

// Key returns a property's name as TypeScript has it.
func Key(name string) string {
	// A method named new would be a constructor.
	if identifier.MatchString(name) && name != "new" {
		return name
	}
	return literal(name)
}

// Comment returns text as the lines of a comment, or nothing if there is none.
func Comment(text, indent string) string {
	text = strings.TrimSpace(text)
	if text == "" {
		return ""
	}
	return indent + "/** " + strings.NewReplacer("*/", `*\/`, "\n", "\n"+indent+"    ").Replace(text) + " */\n"
}

func literal(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

type printer struct {
	// budget is in bytes.
	budget int
	within []*jsonschema.Schema
}

func (p *printer) spend(text string) string {
	p.budget -= len(text)
	return text
}

func (p *printer) typeOf(s *jsonschema.Schema, indent string) string {
	p.budget -= len(unknown) + len(indent)
	if s == nil || p.budget < 0 || slices.Contains(p.within, s) {
		return unknown
	}
	p.within = append(p.within, s)
	defer func() { p.within = p.within[:len(p.within)-1] }()
	each := func(schemas []*jsonschema.Schema) (types []string) {
		for _, s := range schemas {
			types = append(types, p.typeOf(s, indent))
		}
		return types
	}
	switch {
	case s.Bool != nil && !*s.Bool:
		return "never"
	case s.Const != nil:
		return p.spend(literal(*s.Const))
	case s.Enum != nil:
		var values []string
		for _, value := range s.Enum.Values {
			values = append(values, literal(value))
		}
		return p.spend(union(values))
	}
	parts := append(each(s.AllOf), p.own(s, indent), p.typeOf(s.Ref, indent), union(each(s.AnyOf)), union(each(s.OneOf)))
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == unknown })
	if len(parts) > 1 {
		return "(" + strings.Join(parts, ") & (") + ")"
	}
	return append(parts, unknown)[0]
}

func union(types []string) string {
	if len(types) == 0 || slices.Contains(types, unknown) {
		return unknown
	}
	return strings.Join(slices.Compact(types), " | ")
}

// own is the type that s gives by its own keywords.
func (p *printer) own(s *jsonschema.Schema, indent string) string {
	var types []string
	if s.Types != nil {
		types = s.Types.ToStrings()
	} else if len(s.Properties) > 0 {
		types = []string{"object"}
	}
	for i, name := range types {
		switch name {
		case "integer":
			types[i] = "number"
		case "object":
			types[i] = p.object(s, indent)
		case "array":
			items, _ := s.Items.(*jsonschema.Schema)
			if len(s.PrefixItems) == 0 {
				items = cmp.Or(items, s.Items2020)
			}
			if item := p.typeOf(items, indent); identifier.MatchString(item) {
				types[i] = item + "[]"
			} else {
				types[i] = "Array<" + item + ">"
			}
		}
	}
	return union(types)
}

func (p *printer) object(s *jsonschema.Schema, indent string) string {
	if len(s.Properties) == 0 {
		values, _ := s.AdditionalProperties.(*jsonschema.Schema)
		if len(s.PatternProperties) > 0 {
			values = nil
		}
		return "Record<string, " + p.typeOf(values, indent) + ">"
	}
	var required, optional strings.Builder
	inner := indent + "  "
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		if p.budget < 0 {
			return "Record<string, unknown>"
		}
		to, mark := &optional, "?"
		if slices.Contains(s.Required, name) {
			to, mark = &required, ""
		}
		property := s.Properties[name]
		to.WriteString(p.spend(Comment(property.Description, inner)+inner+Key(name)) + mark + ": " + p.typeOf(property, inner) + ";\n")
	}
	return "{\n" + required.String() + optional.String() + indent + "}"
}
