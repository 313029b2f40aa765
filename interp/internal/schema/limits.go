package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The time to compile a schema grows with the cube of its depth, and the square of its parts.
// A part is an object or a boolean, since either can be a subschema.
const (
	maxBytes = 256 << 10
	maxDepth = 64
	maxParts = 2048
	// maxPathBytes bounds the names that lead to a value, which the library joins and compares.
	maxPathBytes = 2048
	// maxDigits bounds a number's length and its exponent, since the library expands it exactly.
	maxDigits = 400
	// maxExpansion bounds the subschemas that one value is checked against, with references followed.
	maxExpansion = 16384

	// These are for all the schemas of a [Budget].
	maxTotalParts  = 32768
	maxPatternCost = 250_000
)

// Budget refuses the schemas of a set that would be slow to compile, in time that is linear in their size.
// The zero value is ready.
type Budget struct {
	parts, patternCost int
}

// Spend adds a schema to the set. It leaves one that is not JSON for [Compile] to refuse.
func (b *Budget) Spend(text []byte) error {
	if len(text) > maxBytes {
		return fmt.Errorf("it is over the limit of %d KiB; shorten it", maxBytes>>10)
	}
	s := scan{Budget: b, tokens: json.NewDecoder(bytes.NewReader(text))}
	s.tokens.UseNumber()
	if err := s.value("", 0, 0); !errors.Is(err, errMalformed) {
		return err
	}
	return nil
}

var errMalformed = errors.New("it is not JSON")

// scan is one pass over a schema's text.
type scan struct {
	*Budget
	tokens   *json.Decoder
	ownParts int
}

// value reads the value of a key. depth and pathBytes measure what leads to it.
func (s *scan) value(key string, depth, pathBytes int) error {
	token, err := s.tokens.Token()
	if err != nil {
		return errMalformed
	}
	switch token := token.(type) {
	case json.Delim:
		return s.container(token == '{', key, depth+1, pathBytes)
	case bool:
		return s.addPart()
	case json.Number:
		return checkNumber(token.String())
	case string:
		if key == "pattern" {
			return s.addPattern(token)
		}
	}
	return nil
}

func (s *scan) container(isObject bool, key string, depth, pathBytes int) error {
	if depth > maxDepth {
		return fmt.Errorf("it nests objects and arrays deeper than the limit of %d; flatten it, with $defs and $ref", maxDepth)
	}
	if isObject {
		if err := s.addPart(); err != nil {
			return err
		}
	}
	for s.tokens.More() {
		name := ""
		if isObject {
			token, err := s.tokens.Token()
			if err != nil {
				return errMalformed
			}
			name, _ = token.(string)
		}
		if pathBytes+len(name) > maxPathBytes {
			return fmt.Errorf("the names that lead to %.40q are over the limit of %d bytes; shorten them", name, maxPathBytes)
		}
		if key == "patternProperties" {
			if err := s.addPattern(name); err != nil {
				return err
			}
		}
		if err := s.value(name, depth, pathBytes+len(name)); err != nil {
			return err
		}
	}
	if _, err := s.tokens.Token(); err != nil {
		return errMalformed
	}
	return nil
}

func (s *scan) addPart() error {
	s.ownParts++
	s.parts++
	if s.ownParts > maxParts {
		return fmt.Errorf("it has more than the limit of %d objects and booleans; put what repeats in $defs", maxParts)
	}
	if s.parts > maxTotalParts {
		return fmt.Errorf("with it, the tools' schemas have more than the limit of %d objects and booleans; grant fewer tools",
			maxTotalParts)
	}
	return nil
}

func checkNumber(text string) error {
	_, written, _ := strings.Cut(strings.ToLower(text), "e")
	// One that is out of range comes back as the nearest that isn't.
	exponent, _ := strconv.Atoi(written)
	if len(text) > maxDigits || exponent > maxDigits || exponent < -maxDigits {
		return fmt.Errorf("the number %.40s has more than the limit of %d digits; use one that JavaScript can hold", text, maxDigits)
	}
	return nil
}

// foldsCase finds the flag that has the parser visit each character of every range.
var foldsCase = regexp.MustCompile(`\(\?[a-zA-Z]*i`)

// addPattern charges for a pattern's text, and then for its program.
func (b *Budget) addPattern(pattern string) error {
	weight := 1
	if foldsCase.MatchString(pattern) && strings.Contains(pattern, "[") {
		weight = 100
	}
	b.patternCost += weight * len(pattern)
	if b.patternCost <= maxPatternCost {
		// The compiler says what is wrong with one that doesn't parse.
		if parsed, err := syntax.Parse(pattern, syntax.Perl); err == nil {
			b.patternCost += programSize(parsed)
		}
	}
	if b.patternCost > maxPatternCost {
		return fmt.Errorf("with %.40q, the tools' patterns are over the limit of %d steps; use maxLength in place of large counts",
			pattern, maxPatternCost)
	}
	return nil
}

// programSize counts a pattern's steps, with each repeat written out.
func programSize(re *syntax.Regexp) int {
	size := 1 + len(re.Rune)/16
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += programSize(sub)
	}
	if re.Op == syntax.OpRepeat {
		size *= max(re.Min, re.Max, 1)
	}
	return size
}

var (
	errLoop = errors.New(
		"a reference in it leads back to itself with no property or item between, so a check would never end; remove it")
	errExpansion = fmt.Errorf("its references have one value checked against more than the limit of %d subschemas; use fewer", maxExpansion)
)

// CheckReferences refuses a schema whose references multiply the work of checking a single value.
func (s *Schema) CheckReferences() error {
	if s == nil {
		return nil
	}
	known := expansions{}
	for _, part := range s.parts {
		if _, err := known.of(part); err != nil {
			return err
		}
	}
	return nil
}

// expansions has the count for each subschema that has been seen, or 0 while that is being found.
type expansions map[*jsonschema.Schema]int

func (known expansions) of(s *jsonschema.Schema) (int, error) {
	if s == nil {
		return 0, nil
	}
	count, seen := known[s]
	if seen && count == 0 {
		return 0, errLoop
	}
	if seen {
		return count, nil
	}
	known[s] = 0
	count = 1
	for _, next := range forSameValue(s) {
		more, err := known.of(next)
		if err != nil {
			return 0, err
		}
		count += more
		if count > maxExpansion {
			return 0, errExpansion
		}
	}
	known[s] = count
	return count, nil
}

// forSameValue lists the subschemas that apply to the value that s does. Some are nil.
func forSameValue(s *jsonschema.Schema) []*jsonschema.Schema {
	all := slices.Concat([]*jsonschema.Schema{s.Ref, s.RecursiveRef, s.Not, s.If, s.Then, s.Else}, s.AllOf, s.AnyOf, s.OneOf)
	all = slices.AppendSeq(all, maps.Values(s.DependentSchemas))
	for _, dependency := range s.Dependencies {
		sub, _ := dependency.(*jsonschema.Schema)
		all = append(all, sub)
	}
	if s.DynamicRef != nil {
		all = append(all, s.DynamicRef.Ref)
	}
	return all
}
