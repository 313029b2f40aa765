// Package proxyfile reads a proxy config from YAML or JSON, and finds the line of any fault in it.
//
// It is implementation, and no part of Warren's Go API.
package proxyfile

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
	"github.com/warren-sandbox/warren/cli/internal/yamlfile"
)

const (
	top       = "proxy_config"
	quoteHint = `put text in quotes if it holds ": " or begins with a sign like {, [ or !`
)

// File is a proxy config as it was read.
type File struct {
	Config warren.ProxyConfig
	// Lines holds the line of each field, by its path in a request.
	Lines map[string]int
	path  string
}

// Read checks a file's form. The node checks what its values mean: see [File.Locate].
func Read(path string) (*File, error) {
	n, _, err := yamlfile.Read(path, "proxy config")
	if err != nil {
		return nil, err
	}
	// Taken as it stands, that would drop every limit.
	if len(n.Content) == 0 {
		return nil, warren.Errorf(warren.ErrInvalid, "%s is empty; `warren network --reset` drops a sandbox's config", path)
	}
	if len(n.Content) == 2 && n.Content[0].Value == top {
		n = n.Content[1]
	}
	return Parse(path, n)
}

// Parse reads a config that is part of the file at path.
func Parse(path string, n *yaml.Node) (*File, error) {
	f := &File{path: path, Lines: map[string]int{}}
	return f, f.fill(top, n, reflect.ValueOf(&f.Config).Elem())
}

// Over returns a config with the file's keys in place of its own. It keeps the
// others, so that adding a rule never drops a limit.
func (f *File) Over(config warren.ProxyConfig) warren.ProxyConfig {
	for member, value := range reflect.ValueOf(f.Config).Fields() {
		name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
		if f.Lines[top+"."+name] > 0 {
			reflect.ValueOf(&config).Elem().FieldByIndex(member.Index).Set(value)
		}
	}
	return config
}

// Locate adds the file and line to an error that blames one of the config's fields.
func (f *File) Locate(err error) error { return yamlfile.Locate(err, f.path, f.Lines) }

func (f *File) fault(n *yaml.Node, field, format string, args ...any) error {
	name := strings.TrimPrefix(field, top+".")
	return warren.Errorf(warren.ErrInvalid, "%s:%d: %s %s", f.path, n.Line, name, fmt.Sprintf(format, args...))
}

// fill goes by the API's own types, so that the file has the same keys. No message quotes a value, which may be a secret.
func (f *File) fill(field string, n *yaml.Node, to reflect.Value) (err error) {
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
	case yamlfile.IsNull(n) && (n.Value != "" || kind != reflect.String):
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

func (f *File) fillList(field string, n *yaml.Node, to reflect.Value) error {
	// It could mean no list, which allows every host, or an empty one, which allows none.
	if strings.HasSuffix(field, "allow_list") && yamlfile.IsNull(n) {
		return f.fault(n, field, "has no value; list some hosts, write [] to allow none, or remove the line to allow all")
	}
	if n.Kind != yaml.SequenceNode && !yamlfile.IsNull(n) {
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

func (f *File) fillKeys(field string, n *yaml.Node, to reflect.Value) error {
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
		case yamlfile.Nearest(key.Value, names) != "":
			return f.fault(key, field, "has no key %.40q; did you mean %q?", key.Value, yamlfile.Nearest(key.Value, names))
		default:
			return f.fault(key, field, "has no key %.40q; check its indentation, or use one of %s", key.Value, strings.Join(names, ", "))
		}
	}
	return errors.Join(errs...)
}
