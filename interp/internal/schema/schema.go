// Package schema checks JSON against a JSON Schema, and says the schema in TypeScript.
// It is implementation, and no part of Warren's Go API.
package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Schema is a compiled schema. Nil accepts anything.
type Schema struct{ compiled *jsonschema.Schema }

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
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(noLoader{})
	if err := compiler.AddResource(location, document); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(location)
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		return nil, brief(invalid.Err)
	} else if err != nil {
		return nil, err
	}
	return &Schema{compiled}, nil
}

type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a schema can refer only to its own parts")
}

// Check returns what is wrong with the JSON.
func (s *Schema) Check(text []byte) error {
	// Numbers are read as JavaScript's. Exact ones like 1e999999999 would take for ever.
	var value any
	if err := json.Unmarshal(text, &value); err != nil || s == nil {
		return err
	}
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
			collect(cause)
		}
	}
	collect(invalid)
	return errors.New(strings.Join(faults, "; "))
}
