package config

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/warren-sandbox/warren/cli/internal/yamlfile"
)

// valuesOf returns a node's values as they would be typed on the command line.
func valuesOf(flag *pflag.Flag, node *yaml.Node) ([]string, error) {
	items := []*yaml.Node{node}
	node = resolve(node)
	if node.Kind == yaml.SequenceNode {
		if _, repeatable := flag.Value.(pflag.SliceValue); !repeatable {
			return nil, errors.New("takes one value, not a list; quote a value that begins with [")
		}
		items = node.Content
	}
	values := []string{}
	for _, item := range items {
		item = resolve(item)
		switch {
		case yamlfile.IsNull(item):
			return nil, errors.New("has no value; give one or remove the line")
		case item.Kind != yaml.ScalarNode:
			return nil, errors.New(`takes plain values, not nested ones; quote a value that holds ": " or begins with [ or {`)
		case item.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(item.Tag, "!!"):
			return nil, fmt.Errorf("the YAML tag %s means nothing here; a value that begins with ! needs quotes", item.Tag)
		case item.Style == 0 && strings.IndexAny(item.Value, "“”‘’") == 0:
			return nil, fmt.Errorf(`%s has curly quotes; use straight ones (")`, item.Value)
		}
		values = append(values, spelled(flag, item))
	}
	return values, nil
}

// spelled evens out the places where YAML and flags spell a value differently.
func spelled(flag *pflag.Flag, item *yaml.Node) string {
	var b bool
	if flag.Value.Type() == "bool" && item.Decode(&b) == nil {
		return strconv.FormatBool(b) // yes, no, on, off
	}
	if item.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		return strings.TrimRight(item.Value, "\n")
	}
	return item.Value
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// badValue says what the flag takes, where the parser's own error doesn't.
func badValue(flag *pflag.Flag, value string, err error) error {
	kind := flag.Value.Type()
	switch {
	case errors.Is(err, strconv.ErrRange):
		err = errors.New("it is out of range")
	case kind == "bool":
		err = errors.New("use true or false")
	case kind == "duration":
		err = errors.New("use a number with a unit, such as 90s or 10m")
	case strings.HasPrefix(kind, "int"), strings.HasPrefix(kind, "uint"):
		err = errors.New("use a whole number")
	case strings.HasPrefix(kind, "float"):
		err = errors.New("use a number such as 1.5")
	}
	return fmt.Errorf("bad value %q: %w", value, err)
}
