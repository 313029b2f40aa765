package yamlfile

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/warren-sandbox/warren"
)

const quoteHint = `put text in quotes if it holds ": " or begins with a sign like {, [ or !`

// Form is a file, or a part of one, that has the keys of one field of a request.
type Form struct {
	Path string
	// Top is that field's name.
	Top string
	// Lines holds the line of each field, by its path in a request.
	Lines map[string]int
}

// Fill reads a mapping into a struct.
func (f *Form) Fill(n *yaml.Node, to any) error {
	f.Lines = map[string]int{}
	return f.fill(f.Top, n, reflect.ValueOf(to).Elem())
}

// Under returns what a file has under its one key, if that is name, and otherwise all of it.
func Under(name string, n *yaml.Node) *yaml.Node {
	if len(n.Content) == 2 && n.Content[0].Value == name {
		return n.Content[1]
	}
	return n
}

// Locate adds the file and line to an error that blames one of its fields.
func (f *Form) Locate(err error) error { return Locate(err, f.Path, f.Lines) }

func (f *Form) fault(n *yaml.Node, field, format string, args ...any) error {
	name := strings.TrimPrefix(field, f.Top+".")
	return warren.Errorf(warren.ErrInvalid, "%s:%d: %s %s", f.Path, n.Line, name, fmt.Sprintf(format, args...))
}

// fill goes by the API's own types, so that the file has the same keys. No message quotes a value, which may be a secret.
func (f *Form) fill(field string, n *yaml.Node, to reflect.Value) (err error) {
	f.Lines[field] = n.Line
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	kind := to.Kind()
	switch {
	case kind == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		return f.fill(field, n, to.Elem())
	case kind == reflect.Struct || kind == reflect.Map:
		return f.fillKeys(field, n, to)
	case kind == reflect.Slice:
		return f.fillList(field, n, to)
	case n.Kind != yaml.ScalarNode || n.Style&yaml.TaggedStyle != 0:
		return f.fault(n, field, "needs one value; %s", quoteHint)
	case IsNull(n) && (n.Value != "" || kind != reflect.String):
		return f.fault(n, field, "has no value; give one, or remove the line")
	case n.Style == 0 && strings.IndexAny(n.Value, "“”‘’") == 0:
		return f.fault(n, field, `has curly quotes; use straight ones (")`)
	case kind == reflect.String:
		to.SetString(n.Value)
	case kind == reflect.Bool:
		plain := &yaml.Node{Kind: yaml.ScalarNode, Value: n.Value}
		if err := plain.Decode(to.Addr().Interface()); err != nil {
			return f.fault(n, field, "needs true or false")
		}
	default:
		number, err := strconv.Atoi(n.Value)
		if err != nil {
			return f.fault(n, field, "needs a whole number")
		}
		to.SetInt(int64(number))
	}
	return nil
}

func (f *Form) fillList(field string, n *yaml.Node, to reflect.Value) error {
	// It could mean no list, which allows every host, or an empty one, which allows none.
	if strings.HasSuffix(field, "allow_list") && IsNull(n) {
		return f.fault(n, field, "has no value; list some hosts, write [] to allow none, or remove the line to allow all")
	}
	if n.Kind != yaml.SequenceNode && !IsNull(n) {
		return f.fault(n, field, `needs a list, with "- " before each entry`)
	}
	to.Set(reflect.MakeSlice(to.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		if err := f.fill(fmt.Sprint(field, ".", i), item, to.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (f *Form) fillKeys(field string, n *yaml.Node, to reflect.Value) error {
	if n.Kind != yaml.MappingNode {
		return f.fault(n, field, `needs lines of "key: value" under it, with a space after each colon`)
	}
	known := map[string]reflect.Value{}
	if to.Kind() == reflect.Map {
		to.Set(reflect.MakeMap(to.Type()))
	} else {
		for _, member := range reflect.VisibleFields(to.Type()) {
			if name, _, _ := strings.Cut(member.Tag.Get("json"), ","); name != "" {
				known[name] = to.FieldByIndex(member.Index)
			}
		}
	}
	names := slices.Sorted(maps.Keys(known))
	var errs []error
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0]
		inner := field + "." + pair[0].Value
		switch {
		case f.Lines[inner] > 0:
			return f.fault(key, inner, "is already set, near line %d", f.Lines[inner])
		case to.Kind() == reflect.Map:
			value := reflect.New(to.Type().Elem()).Elem()
			errs = append(errs, f.fill(inner, pair[1], value))
			to.SetMapIndex(reflect.ValueOf(key.Value), value)
		case known[key.Value].IsValid():
			errs = append(errs, f.fill(inner, pair[1], known[key.Value]))
		case Nearest(key.Value, names) != "":
			return f.fault(key, field, "has no key %.40q; did you mean %q?", key.Value, Nearest(key.Value, names))
		default:
			return f.fault(key, field, "has no key %.40q; check its indentation, or use one of %s", key.Value, strings.Join(names, ", "))
		}
	}
	return errors.Join(errs...)
}
