// Package yamlfile reads the YAML files that people type: the config file, blueprints, and proxy and mount configs.
//
// It is implementation, and no part of Warren's Go API.
package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/warren-sandbox/warren"
)

const (
	// maxSize bounds the file, so that a wrong path such as a disk fails at once.
	maxSize = 1 << 20
	// maxExpanded bounds it with every alias written out, where a node counts as nodeCost more than its text.
	maxExpanded = 32 << 20
	nodeCost    = 16
)

// Read returns a file's text, and its one mapping, which is empty if the file is.
// kind says what the file is for.
func Read(path, kind string) (top *yaml.Node, text []byte, err error) {
	f, err := os.Open(path)
	if err == nil {
		defer f.Close()
		text, err = io.ReadAll(io.LimitReader(f, maxSize+1))
	}
	if err != nil {
		return nil, nil, warren.Errorf(warren.ErrInvalid, "read the %s: %w", kind, err)
	}
	if len(text) > maxSize {
		return nil, nil, warren.Errorf(warren.ErrInvalid, "%s is over 1 MiB, too large for a %s", path, kind)
	}

	text = respellJSON(text)
	top = &yaml.Node{Kind: yaml.MappingNode, Line: 1}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return top, text, nil
		}
		if err != nil {
			return nil, nil, warren.Errorf(warren.ErrInvalid, "%s is not valid YAML: %s", path, locateSyntax(text))
		}
		next := doc.Content[0]
		switch {
		case IsNull(next):
		case next.Kind != yaml.MappingNode:
			return nil, nil, warren.Errorf(warren.ErrInvalid,
				`%s:%d: expected lines of "key: value", with a space after the colon`, path, next.Line)
		case top.Content != nil:
			return nil, nil, warren.Errorf(warren.ErrInvalid,
				`%s:%d: a second YAML document begins; remove the "---" before it`, path, next.Line)
		case !fits(next):
			return nil, nil, warren.Errorf(warren.ErrInvalid,
				"%s has aliases that refer to themselves, or stand for over %d MiB", path, maxExpanded>>20)
		default:
			top = next
		}
	}
}

// fits stops at the bound, so it also ends on an alias that is inside its own anchor.
func fits(top *yaml.Node) bool {
	room := maxExpanded
	for due := []*yaml.Node{top}; len(due) > 0 && room >= 0; {
		n := due[len(due)-1]
		if n.Alias != nil {
			n = n.Alias
		}
		due = append(due[:len(due)-1], n.Content...)
		room -= len(n.Value) + nodeCost*len(n.Content)
	}
	return room >= 0
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// respellJSON rewrites a JSON file's strings, since YAML lacks its escapes for characters like emoji.
func respellJSON(text []byte) []byte {
	if !json.Valid(text) {
		return text
	}
	return jsonString.ReplaceAllFunc(text, func(quoted []byte) []byte {
		var s string
		_ = json.Unmarshal(quoted, &s)
		return strconv.AppendQuote(nil, s)
	})
}

var syntaxError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// locateSyntax gives a syntax error its line. The parser names the line where the
// enclosing block began, or none, so this finds the least text that has the same fault.
func locateSyntax(text []byte) string {
	lines := bytes.SplitAfter(text, []byte("\n"))
	fault := func(count int) (line int, cause string) {
		decoder := yaml.NewDecoder(bytes.NewReader(bytes.Join(lines[:count], nil)))
		err := decoder.Decode(new(yaml.Node))
		for err == nil {
			err = decoder.Decode(new(yaml.Node))
		}
		parts := syntaxError.FindStringSubmatch(err.Error())
		line, _ = strconv.Atoi(parts[1])
		return line, parts[2]
	}
	first, cause := fault(len(lines))
	first = min(max(first, 1), len(lines))
	line := first + sort.Search(len(lines)-first, func(i int) bool {
		_, same := fault(first + i)
		return same == cause
	})
	return fmt.Sprintf("line %d: %s%s", line, cause, hint(string(lines[line-1])))
}

// hint names the likely cause of a syntax error on a line.
func hint(line string) string {
	text := strings.TrimLeft(line, " ")
	switch {
	case strings.HasPrefix(text, "\t"):
		return "; indent with spaces, not tabs"
	case strings.Contains(text, "\u00a0"):
		return "; it has a no-break space, as text from a web page can; type it again"
	case strings.HasPrefix(text, "```"):
		return "; remove the ``` lines"
	}
	return `; check its indentation, and quote text that holds ": " or begins with a sign like * or @`
}

// IsNull reports whether a value is left out.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// Locate adds a file and a line to an error that blames a field. lines has them by the fields' paths.
func Locate(err error, path string, lines map[string]int) error {
	e, ok := errors.AsType[*warren.Error](err)
	if !ok {
		return err
	}
	for field := e.Field; field != ""; field = field[:max(strings.LastIndex(field, "."), 0)] {
		if line := lines[field]; line > 0 {
			return fmt.Errorf("%s:%d: %w", path, line, err)
		}
	}
	return err
}
