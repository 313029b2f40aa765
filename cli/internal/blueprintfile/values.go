package blueprintfile

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cli/internal/yamlfile"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

const quoteHint = `if this is text that holds ": " or begins with a sign like [ or !, put it in quotes`

// reader takes the value of a key.
type reader func(key string, value *yaml.Node)

type keys map[string]reader

func (f *File) fail(n *yaml.Node, format string, args ...any) {
	if f.err == nil {
		f.err = warren.Errorf(warren.ErrInvalid, "%s:%d: %s", f.path, n.Line, fmt.Sprintf(format, args...))
	}
}

func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// into notes which field of the spec a value goes to.
func (f *File) into(field string, read reader) reader {
	return func(key string, n *yaml.Node) {
		f.lines[field] = n.Line
		read(key, n)
	}
}

func (f *File) entries(what string, n *yaml.Node, visit func(key, value *yaml.Node)) {
	if n.Kind != yaml.MappingNode {
		f.fail(n, `%s needs lines of "key: value" under it, with a space after each colon`, what)
		return
	}
	seen := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0]
		if first := seen[key.Value]; first > 0 {
			f.fail(key, "%s is already set on line %d", key.Value, first)
		}
		seen[key.Value] = key.Line
		visit(key, resolved(pair[1]))
	}
}

func (f *File) mapping(what string, n *yaml.Node, known keys) {
	names := slices.Sorted(maps.Keys(known))
	f.entries(what, n, func(key, value *yaml.Node) {
		near := yamlfile.Nearest(key.Value, names)
		switch {
		case known[key.Value] != nil && yamlfile.IsNull(value):
		case known[key.Value] != nil:
			known[key.Value](key.Value, value)
		case near != "":
			f.fail(key, "%s has no key %q; did you mean %q?", what, key.Value, near)
		default:
			f.fail(key, "%s has no key %q; check its indentation, or use one of %s", what, key.Value, strings.Join(names, ", "))
		}
	})
}

func (f *File) nested(known keys) reader {
	return func(key string, n *yaml.Node) { f.mapping(key, n, known) }
}

func (f *File) list(visit func(int, *yaml.Node)) reader {
	return func(key string, n *yaml.Node) {
		if n.Kind != yaml.SequenceNode {
			f.fail(n, `%s needs a list, with "- " before each entry`, key)
			return
		}
		for i, item := range n.Content {
			visit(i, resolved(item))
		}
	}
}

// str takes any one value as it is written, so that 3.10 and no stay what they are.
func (f *File) str(to *string) reader {
	return func(key string, n *yaml.Node) {
		if n.Kind != yaml.ScalarNode || f.isTagged(n) {
			f.fail(n, "%s needs one value; %s", key, quoteHint)
		}
		*to = n.Value
	}
}

// isTagged looks at the text, since the parser drops the "!" of "! grep x" without a trace.
func (f *File) isTagged(n *yaml.Node) bool {
	if n.Line > len(f.text) {
		return n.Style&yaml.TaggedStyle != 0
	}
	line := []rune(f.text[n.Line-1])
	return n.Column <= len(line) && line[n.Column-1] == '!'
}

// parsed reads a value with parse, which reports whether it is of the wanted form.
func (f *File) parsed(wants string, parse func(string) bool) reader {
	return func(key string, n *yaml.Node) {
		var text string
		f.str(&text)(key, n)
		if !parse(strings.TrimSpace(text)) {
			f.fail(n, "%s needs %s, not %q", key, wants, text)
		}
	}
}

func (f *File) count(to *int, least int) reader {
	return f.parsed(fmt.Sprintf("a whole number, from %d up", least), func(text string) bool {
		var err error
		*to, err = strconv.Atoi(text)
		return err == nil && *to >= least
	})
}

var bareNumber = regexp.MustCompile(`^\d+(\.\d+)?$`)

// withUnit asks for the unit of a bare number, and suggests two.
func (f *File) withUnit(small, large string, read reader) reader {
	return func(key string, n *yaml.Node) {
		text := strings.TrimSpace(n.Value)
		if bareNumber.MatchString(text) && strings.Trim(text, "0.") != "" {
			f.fail(n, "%s needs a unit, as in %s or %s", key, text+small, text+large)
		}
		read(key, n)
	}
}

func (f *File) size(to *int64) reader {
	return f.withUnit("MiB", "GiB", f.parsed("a size like 512MiB or 2GiB", func(text string) bool {
		err := (*bytesize.Size)(to).Set(text)
		return err == nil && *to >= 1<<20
	}))
}

func (f *File) seconds(to *int) reader {
	return f.withUnit("s", "m", f.parsed("a time like 90s or 5m", func(text string) bool {
		d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
		*to = int((d-1)/time.Second) + 1
		return err == nil && d > 0
	}))
}

// mode is always octal, as chmod has it.
func (f *File) mode(to *uint32) reader {
	return f.parsed("permissions like 644 or 0755", func(text string) bool {
		bits, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 9)
		*to = uint32(bits)
		return err == nil && bits > 0
	})
}
