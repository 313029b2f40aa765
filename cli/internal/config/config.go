// Package config reads a command's flags from a YAML file.
//
// It is implementation, and no part of Warren's Go API.
package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cli/internal/yamlfile"
)

// Apply sets flags from the file at path, in which each flag has a key of the
// same name and a repeatable flag may have a list. A flag that the command
// line set keeps its value. An empty path sets nothing. Keys that only the flags
// of others have are left to them.
func Apply(flags *pflag.FlagSet, path string, others ...*pflag.FlagSet) error {
	if path == "" {
		return nil
	}
	top, _, err := yamlfile.Read(path, "config file")
	if err != nil {
		return err
	}
	entries := top.Content
	seen := map[string]int{}
	for i := 0; i < len(entries); i += 2 {
		key := entries[i]
		value := entries[i+1]
		has := func(f *pflag.FlagSet) bool { return f.Lookup(key.Value) != nil }
		if first, repeated := seen[key.Value]; repeated {
			err = fmt.Errorf("already set on line %d; keep one, with a list if it takes several values", first)
		} else if has(flags) || !slices.ContainsFunc(others, has) {
			err = set(flags, key.Value, value)
		}
		if err != nil {
			return warren.Invalidf(key.Value, "%s:%d: key %q: %w", path, key.Line, key.Value, err)
		}
		seen[key.Value] = key.Line
	}
	return nil
}

func set(flags *pflag.FlagSet, name string, node *yaml.Node) error {
	flag := flags.Lookup(name)
	if flag == nil {
		if near := nearest(flags, name); near != "" {
			return fmt.Errorf("unknown; did you mean %q?", near)
		}
		return errors.New("unknown; the keys are the flags that --help lists")
	}
	if commandLineOnly(name) {
		return errors.New("this flag works only on the command line; remove the key")
	}
	values, err := valuesOf(flag, node)
	if err != nil || flag.Changed {
		return err
	}
	// Replace takes each item whole, where Set would split it at commas.
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		if err := list.Replace(values); err != nil {
			return badValue(flag, strings.Join(values, ", "), err)
		}
		flag.Changed = true
		return nil
	}
	for _, value := range values {
		if err := flag.Value.Set(value); err != nil {
			return badValue(flag, value, err)
		}
		flag.Changed = true
	}
	return nil
}

func commandLineOnly(name string) bool { return name == "config" || name == "help" }

func nearest(flags *pflag.FlagSet, name string) string {
	var names []string
	flags.VisitAll(func(f *pflag.Flag) {
		if !f.Hidden && !commandLineOnly(f.Name) {
			names = append(names, f.Name)
		}
	})
	return yamlfile.Nearest(name, names)
}
