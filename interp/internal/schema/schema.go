// Package schema checks JSON against a JSON Schema, and says the schema in TypeScript.
// It is implementation, and no part of Warren's Go API.
package schema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Schema is a compiled schema, for one goroutine at a time. Nil accepts anything.
type Schema struct {
	compiled *jsonschema.Schema
	// parts has every subschema.
	parts []*jsonschema.Schema
	// textBytes is the size of its source.
	textBytes int
	// steps and tick are those of the check in progress.
	steps int
	tick  func() error
}

// maxSteps bounds the memory of a check. One against alternatives that refer to themselves doubles with each level of the value.
const maxSteps = 1 << 20

var errTooComplex = errors.New("they take too many steps to check against the schema; nest them less deeply, or send less")

const location = "schema:///tool"

// Compile reads a schema, which is of the 2020-12 draft unless it says otherwise. It returns nil for none.
func Compile(text []byte) (*Schema, error) {
	if len(text) == 0 || string(text) == "null" {
		return nil, nil
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("it is not JSON: %w", err)
	}
	// With a vocabulary, the library leaves some of the schema unchecked.
	if _, err := compile(document, nil); err != nil {
		return nil, err
	}
	// A vocabulary is shown every subschema.
	var parts []*jsonschema.Schema
	collect := func(ctx *jsonschema.CompilerContext, _ map[string]any) (jsonschema.SchemaExt, error) {
		parts = append(parts, ctx.Enqueue(nil))
		return nil, nil
	}
	compiled, err := compile(document, &jsonschema.Vocabulary{URL: location + "/steps", Compile: collect})
	if err != nil {
		return nil, err
	}
	s := &Schema{compiled: compiled, parts: parts, textBytes: len(text)}
	for _, part := range parts {
		s.count(part)
	}
	return s, nil
}

func compile(document any, vocabulary *jsonschema.Vocabulary) (*jsonschema.Schema, error) {
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(noLoader{})
	if vocabulary != nil {
		compiler.AssertVocabs()
		compiler.RegisterVocabulary(vocabulary)
	}
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(location)
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		return nil, brief(invalid.Err)
	}
	return compiled, err
}

// stop is the panic that ends a check.
type stop struct{ error }

// count has each use of a subschema counted, by its format, which is checked before its parts are.
func (s *Schema) count(part *jsonschema.Schema) {
	own := cmp.Or(part.Format, &jsonschema.Format{Validate: func(any) error { return nil }})
	part.Format = &jsonschema.Format{Name: own.Name, Validate: func(value any) error {
		s.steps++
		if s.steps > maxSteps {
			panic(stop{errTooComplex})
		}
		if s.steps%1024 == 0 {
			if err := s.tick(); err != nil {
				panic(stop{err})
			}
		}
		return own.Validate(value)
	}}
}

type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a schema can refer only to its own parts")
}

// Check returns what is wrong with the JSON. It calls tick now and then, and gives up with its error.
func (s *Schema) Check(text []byte, tick func() error) (err error) {
	// Numbers are read as JavaScript's. Exact ones like 1e999999999 would take for ever.
	var value any
	if err := json.Unmarshal(text, &value); err != nil || s == nil {
		return err
	}
	defer func() {
		if cause := recover(); cause != nil {
			stopped, ours := cause.(stop)
			if !ours {
				panic(cause)
			}
			err = stopped.error
		}
	}()
	s.steps = 0
	s.tick = tick
	return brief(s.compiled.Validate(value))
}

// brief names the first few faults on one line.
func brief(err error) error {
	invalid, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	var faults []string
	var collect func(*jsonschema.ValidationError)
	collect = func(e *jsonschema.ValidationError) {
		if len(e.Causes) == 0 && len(faults) < 4 {
			faults = append(faults, fmt.Sprintf("%.300s", strings.TrimPrefix(e.Error(), "at '': ")))
		}
		for _, cause := range e.Causes {
			if len(faults) < 4 {
				collect(cause)
			}
		}
	}
	collect(invalid)
	return errors.New(strings.Join(faults, "; "))
}
